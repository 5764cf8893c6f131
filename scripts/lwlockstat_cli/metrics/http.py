"""An HTTP server that idle or numerous clients cannot make grow.

prometheus-client's own server starts a thread for every connection and never times one out,
which will not do inside a process that runs as root beside a database.
"""

import socket
import socketserver
import sys
import threading
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

MAX_CLIENTS = 16
CLIENT_TIMEOUT_S = 10


class ScrapeServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CLIENTS

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self.address_family = family
        self._slots = threading.Semaphore(MAX_CLIENTS)
        settings = {"registry": registry, "timeout": CLIENT_TIMEOUT_S}
        super().__init__(address, type("Handler", (MetricsHandler,), settings))  # type: ignore[arg-type]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A scraper that hangs up is not the recording's problem.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
