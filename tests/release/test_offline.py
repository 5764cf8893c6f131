"""What an analyst's laptop gets, and what the recorder leaves out."""

import subprocess
import sys

import pytest

from tests.compatibility.pinned import CONTENDED, captures

# What Windows, macOS or an install without extras lacks.
_ABSENT = "capstone cffi fcntl grp pwd resource termios altair jinja2 psycopg pyarrow textual"
_MAIN = "from lwlockstat_cli.main import main; main()"


def python(code: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("command", ["report", "compare", "--help"])
def test_the_offline_side_needs_nothing_of_linux(command: str) -> None:
    files = [path for path in captures() if "libbpf" in path.name][:2]
    hide = f"import sys; sys.modules.update(dict.fromkeys({_ABSENT.split()}))"
    result = python(f"{hide}; {_MAIN}", command, *files)
    assert result.returncode == 0, result.stderr
    assert ("compare" if command == "--help" else CONTENDED) in result.stdout


def test_the_recorder_imports_no_table() -> None:
    result = python(
        "import sys, lwlockstat_cli.main, lwlockstat_cli.commands.record, "
        "lwlockstat_cli.recording; print(*sys.modules)"
    )
    modules = result.stdout.split()
    assert "lwlockstat.capture.writer" in modules, result.stderr
    heavy = ("lwlockstat.tables", "lwlockstat.summary", "lwlockstat.render")
    assert [name for name in modules if name.startswith(heavy)] == []
