"""`lwlockstat script`: hands out the stand-alone scripts."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from lwlockstat.errors import UsageError
from lwlockstat_probes.collectors.script_files import all_scripts

EXAMPLES = """
lwlockstat script                            # list them
lwlockstat script waits.bt > waits.bt        # then copy it to the database host
sudo bpftrace --no-warnings waits.bt 1234 60 > waits.txt
lwlockstat report waits.txt
"""


def _summary(path: Path) -> str:
    found = re.search(r"(?m)^(?: \* \S+:|#) (.*)", path.read_text())
    return found[1][0].lower() + found[1][1:].rstrip(".") if found else ""


def script(
    name: Annotated[str | None, typer.Argument(help="The script to print.")] = None,
) -> None:
    """List the stand-alone bpftrace and DTrace scripts, or print one.

    They need nothing but their tracer on the database host, and `report` reads their output.
    """
    scripts = all_scripts()
    if name is None:
        width = max(map(len, scripts))
        for each, path in scripts.items():
            print(f"{each:{width}}  {_summary(path)}")
    elif chosen := scripts.get(name.removeprefix("bpftrace/").removeprefix("dtrace/")):
        sys.stdout.write(chosen.read_text())
    else:
        near = [each for each in scripts if each.startswith(f"{name}.")] or scripts
        raise UsageError(f"there is no script named {name!r}", f"Name one of: {', '.join(near)}.")
