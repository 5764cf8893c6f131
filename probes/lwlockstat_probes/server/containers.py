"""Telling which container a process is in."""

import re
import shutil
import subprocess

from lwlockstat_probes.server import procfs

# Docker, podman, containerd and CRI-O all put the full ID into the cgroup's path.
_FULL_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
_ID_PREFIX = re.compile(r"[0-9a-f]{4,64}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_INSPECT = ("container", "inspect", "--format", "{{.Id}}")
_RUNTIMES = ("docker", "podman", "nerdctl", "crictl")
_RUNTIME_TIMEOUT_S = 5


def container_ids(cgroups: str) -> list[str]:
    """The IDs in the text of /proc/PID/cgroup, outermost first where containers nest."""
    return list(dict.fromkeys(_FULL_ID.findall(cgroups)))


def container_of(pid: int) -> str | None:
    return next(reversed(container_ids(procfs.read_text(pid, "cgroup"))), None)


def processes_in(container: str, pids: list[int]) -> list[int]:
    """Those of the processes that run in a container, given by ID, ID prefix or name."""
    # Kubernetes prints IDs as containerd://ID.
    wanted = container.rpartition("://")[2]
    ids = {pid: container_ids(procfs.read_text(pid, "cgroup")) for pid in pids}

    def having(prefixes: list[str]) -> list[int]:
        return [pid for pid in pids if any(each.startswith(tuple(prefixes)) for each in ids[pid])]

    by_id = having([wanted.lower()]) if _ID_PREFIX.fullmatch(wanted.lower()) else []
    return by_id or having(_ids_named(wanted))


def _ids_named(name: str) -> list[str]:
    if not _NAME.fullmatch(name):
        return []
    for runtime in _RUNTIMES:
        program = shutil.which(runtime)
        if program is None:
            continue
        by_pattern = ("ps", "--quiet", "--no-trunc", "--name", f"^{re.escape(name)}$")
        try:
            answer = subprocess.run(
                [program, *(by_pattern if runtime == "crictl" else (*_INSPECT, name))],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_RUNTIME_TIMEOUT_S,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if found := _FULL_ID.findall(answer.stdout.decode(errors="replace")):
            return found
    return []
