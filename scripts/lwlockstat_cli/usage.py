"""The parser's complaints in the style of every other error, with what was probably meant."""

import difflib
from pathlib import Path
from shlex import quote
from typing import Any

from lwlockstat.errors import UsageError

_LOGIN_OPTIONS = ("-U", "-W", "--username", "--dbname", "--host")


def is_parser_error(error: Exception) -> bool:
    # Typer has moved these classes between releases, and exports none of them.
    return hasattr(error, "format_message") and hasattr(error, "ctx")


def explain_parser_error(error: Any) -> UsageError:
    context = error.ctx
    if context is not None and hasattr(error, "option_name") and hasattr(error, "possibilities"):
        option = error.option_name
        return UsageError(
            f"`{context.command_path}` has no option {option}", _meant_by(option, context)
        )
    message = error.format_message().replace("Value error, ", "").rstrip(".")
    return UsageError(message[:1].lower() + message[1:], _see_help(context))


def refuse_file_as_command(word: str) -> None:
    if Path(word).suffix in (".jsonl", ".gz", ".zst") or "/" in word:
        raise UsageError(
            f"{word} is not a command", f"To read it, run `lwlockstat report {quote(word)}`."
        )


def _meant_by(option: str, context: Any) -> str:
    is_bare, own = context.parent is None, _options(context.command)
    if context.info_name == "sweep" and not option.startswith("--"):
        return "pgbench's options go last, after `--`."
    if option in _LOGIN_OPTIONS and "--port" in own:
        return "It needs no login. Choose the server with -D DATADIR or --port N."
    if is_bare and option in _options(context.command.get_command(context, "record")):
        return f"`lwlockstat record` has {option}."
    if close := difflib.get_close_matches(option, own, n=1, cutoff=0.75):
        return f"Did you mean {close[0]}?"
    return _see_help(context)


def _options(command: Any) -> list[str]:
    return [name for each in command.params for name in each.opts if name.startswith("-")]


def _see_help(context: Any) -> str:
    return f"See `{context.command_path if context else 'lwlockstat COMMAND'} --help`."
