"""Where the stand-alone scripts are."""

from pathlib import Path

from lwlockstat.errors import LwlockstatError

_PACKAGE = Path(__file__).resolve().parents[1]


def script_directory(tracer: str) -> Path:
    """`bpftrace` or `dtrace`: inside the installed package, or else at the top of the checkout."""
    for root in (_PACKAGE / "scripts", _PACKAGE.parents[1]):
        if (root / tracer).is_dir():
            return root / tracer
    raise LwlockstatError(f"the {tracer} scripts are not installed", "Install lwlockstat again.")


def all_scripts() -> dict[str, Path]:
    bpftrace, dtrace = script_directory("bpftrace"), script_directory("dtrace")
    paths = [*sorted(bpftrace.glob("*.bt")), *sorted(dtrace.glob("*.d")), dtrace / "run"]
    return {path.name: path for path in paths}
