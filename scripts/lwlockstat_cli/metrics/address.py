"""The value of `--listen`."""

import re

from lwlockstat.errors import UsageError

LOOPBACK = "127.0.0.1"
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\[\]]+)\]|(?P<host>[^\[\]:\s]*)):)?(?P<port>[0-9]{1,5})")


def parse_address(text: str) -> tuple[str, int]:
    """The host and the port. With no host it is loopback, where most exporters take any."""
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or int(match["port"]) > 65535:
        raise UsageError(
            f"cannot listen on {text!r}: that is not PORT or ADDRESS:PORT",
            hint="Use 9877 for this host alone, or 0.0.0.0:9877 or [::]:9877 for every interface.",
        )
    return match["ipv6"] or match["host"] or LOOPBACK, int(match["port"])
