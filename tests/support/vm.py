"""Runs a command as root on another kernel or CPU, under qemu.

An x86-64 guest has the host's files, and the arm64 guest has a root of its own. The guest's changes
stay in its memory, and it has no network but its own loopback. The CPU is emulated, so allow for
everything taking ten to twenty times as long.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from lwlockstat.errors import LwlockstatError
from lwlockstat_cli.lab.cluster import Program
from tests.support.servers import CACHE, built

KERNELS = ("5.10", "6.1")
ARM64_KERNEL = "6.1-arm64"
CHECKOUT = Path(__file__).parents[2]

# What to give a guest's Python to run tests. With plugins found by themselves, pytest would spend
# minutes rewriting the assertions of Hypothesis.
PYTEST = (
    *("-m", "pytest", "--disable-plugin-autoload", "-p", "no:cacheprovider"),
    *("-p", "pytest_timeout", "-p", "tests.support.emulated"),
)
# The conformance tests of the default collector. The others compile in the guest, which takes too
# long, and the scripts that are run by hand are theirs.
CONFORMANCE = (
    *(*PYTEST, "-v", "--server=system", "--timeout=900", "tests/conformance", "-k"),
    "not bcc and not bpftrace and not dtrace and not by_hand and not later_processes",
)

_COMMAND = """
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root LANG=C.UTF-8 TMPDIR=/run/tmp LWLOCKSTAT_CACHE={cache}
(cd {directory} && exec {command}) </dev/null >/run/exchange/stdout 2>/run/exchange/stderr
echo $? >/run/exchange/status
"""
_MOUNT = "mount --mkdir -t 9p -o trans=virtio,msize=512000,ro,cache=loose share{number} {path}\n"
# Only the journal and the command are started. The host's own services and settings stay out of the
# boot, and so does the sign that the host is itself a container.
_START_SYSTEMD = """
for directory in /etc/systemd/system /lib/systemd/system-generators /lib/systemd/system/*.wants; do
    mount -t tmpfs none "$directory"
done
rm -f /.dockerenv
cat >/etc/systemd/system/command.service <<END
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/bin/sh /run/exchange/command
END
exec /lib/systemd/systemd --unit=command.service
"""


def run_on_kernel(
    kernel: str,
    command: Sequence[object],
    *,
    timeout: float = 280,
    directory: Path = CHECKOUT,
    shares: Mapping[Path, Path] = {},
    systemd: bool = False,
    cpus: int = 2,
) -> CompletedProcess[str]:
    """Boots the component `kernels/KERNEL` for this one command.

    `shares` maps paths in the guest to the host's directories that it sees there. With `systemd`,
    that is the first process, and the command is one of its services.
    """
    words = [str(word) for word in command]
    with TemporaryDirectory(prefix="lwlockstat-guest-") as name:
        exchange = Path(name)
        script = _COMMAND.format(
            cache=shlex.quote(str(CACHE)),
            directory=shlex.quote(str(directory)),
            command=shlex.join(words),
        )
        (exchange / "command").write_text(script)
        mounts = "".join(
            _MOUNT.format(number=number, path=shlex.quote(str(path)))
            for number, path in enumerate(shares)
        )
        # scripts/matrix/guest-init.sh mounts the exchange directory and runs this as the first
        # process. Its exit panics the kernel, which ends qemu.
        (exchange / "run").write_text(mounts + (_START_SYSTEMD if systemd else script))
        qemu = _qemu_command(kernel, exchange, list(shares.values()), cpus)
        guest = Program(qemu, timeout=timeout)
        try:
            console = guest.wait()
        except LwlockstatError as error:
            printed = [each.read_text(errors="replace") for each in exchange.glob("std*")]
            error.add_note("\n".join([guest.stdout, *printed]))
            raise
        if not (exchange / "status").exists():
            raise RuntimeError(f"Linux {kernel} stopped before the command ended:\n{console}")
        status, stdout, stderr = (
            (exchange / file).read_text(errors="replace") for file in ("status", "stdout", "stderr")
        )
    return CompletedProcess(words, int(status), stdout, stderr)


def _qemu_command(kernel: str, exchange: Path, shares: list[Path], cpus: int) -> list[str | Path]:
    files = built(f"kernels/{kernel}")
    options = "quiet panic=-1 mitigations=off init_on_alloc=0"
    if kernel == ARM64_KERNEL:
        # The Neoverse N1 is the core of Graviton 2 and of Ampere's Altra.
        machine = ("qemu-system-aarch64", "-machine", "virt,gic-version=3", "-cpu", "neoverse-n1")
        root, options = built("roots/arm64"), f"{options} console=ttyAMA0"
    else:
        # Newer CPU features (ERMS, SMAP, AVX) and the HPET are slower to emulate than to lack.
        machine = ("qemu-system-x86_64", "-cpu", "Westmere")
        root, options = Path("/"), f"{options} console=ttyS0 tsc=reliable"
    # Attaching a probe makes the kernel patch its own code. With a thread per CPU, qemu 7.2 can
    # keep its translation of the breakpoint that an x86 patch leaves for a moment, and the guest
    # then traps there for ever. Many CPUs on one thread would be too slow, so they take that risk.
    threads = "multi" if kernel == ARM64_KERNEL or cpus > 2 else "single"
    exports = {"host": f"{root},readonly=on", "exchange": exchange}
    exports |= {f"share{number}": f"{path},readonly=on" for number, path in enumerate(shares)}
    command = [
        *(*machine, "-accel", f"tcg,thread={threads}"),
        *("-smp", str(cpus), "-m", f"{2 + cpus // 32}G"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", files / "vmlinuz", "-initrd", files / "initramfs", "-append", options),
    ]
    for tag, path in exports.items():
        export = f"local,security_model=none,multidevs=remap,mount_tag={tag},path={path}"
        command += ["-virtfs", export]
    return command
