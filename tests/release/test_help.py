"""The version, shell completion and the man page."""

import os
import subprocess
from importlib.metadata import version

import pytest

from release.manual import command_contexts, manual
from tests.support.command import LWLOCKSTAT, run_lwlockstat


def test_version() -> None:
    assert run_lwlockstat("--version").stdout == f"lwlockstat {version('lwlockstat')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rec", "record"), ("record --bud", "--budget"), ("record --level fu", "full")],
)
def test_bash_completes(typed: str, offered: str) -> None:
    script = f"""
        eval "$(lwlockstat --show-completion)"
        COMP_WORDS=(lwlockstat {typed}) COMP_CWORD={len(typed.split())}
        _lwlockstat_completion lwlockstat
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{LWLOCKSTAT.parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-c", script], env=environment, text=True, timeout=60)
    assert output.split() == [offered]


def test_the_man_page_has_every_option() -> None:
    sections = manual("1.0").replace(r"\-", "-").split("\n.SS ")
    for context, section in zip(command_contexts(), sections, strict=True):
        assert "Examples:" in section
        for parameter in context.command.params:
            if parameter.param_type_name == "option" and not parameter.hidden:
                assert all(flag in section for flag in parameter.opts)
