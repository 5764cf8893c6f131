"""The variants of a study, as `--variant` and its companions spell them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lwlockstat.errors import UsageError

DEFAULT_NAME = "default"
MAX_SCALE = 1_000_000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.=,-]{0,79}")
_KEY = r"[A-Za-z_][A-Za-z0-9_.]*"
# These could lead a throwaway server to another cluster's files, or open it to the network.
_RESERVED = re.compile(
    r"data_directory|(config|hba|ident|external_pid)_file|include.*"
    r"|port|listen_addresses|unix_socket_.*"
)
_HINT = "Write it like --variant big:scale=100,tables=unlogged,shared_buffers=1GB."


@dataclass(frozen=True)
class Variant:
    name: str
    # `tables`, `scale`, `bindir`, and server settings by lower-case name.
    values: dict[str, str] = field(default_factory=dict)

    @property
    def unlogged(self) -> bool:
        return self.values.get("tables") == "unlogged"

    @property
    def scale(self) -> int | None:
        return int(self.values["scale"]) if "scale" in self.values else None

    @property
    def bindir(self) -> str | None:
        return self.values.get("bindir")

    @property
    def settings(self) -> dict[str, str]:
        return {k: v for k, v in self.values.items() if k not in ("tables", "scale", "bindir")}


def parse_variants(texts: Sequence[str], shared: Sequence[str] = ()) -> list[Variant]:
    """`shared` are KEY=VALUE pairs for every variant that does not give that key itself."""
    common = _parse_pairs(shared, "--set")
    variants = [_parse_variant(text, common) for text in texts or [DEFAULT_NAME]]
    names = [variant.name.lower() for variant in variants]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two variants are named {name}", "Give each a name of its own.")
    return variants


def _parse_variant(text: str, common: dict[str, str]) -> Variant:
    if build := re.fullmatch(r"([\w-]+)[:=]((?:~|\.\.?)?/.*)", text):
        raise UsageError(
            f"--variant: {text!r} is not NAME:KEY=VALUE",
            f"For a build, write --variant {build[1].replace('bindir', 'NAME')}:bindir={build[2]}",
        )
    # `synchronous_commit=off` alone is its own name.
    unnamed = re.match(rf"{_KEY}=", text)
    name, _, pairs = (text, "", text) if unnamed else text.partition(":")
    if not _NAME.fullmatch(name):
        raise UsageError(f"--variant: {name!r} will not do as a folder's name", _HINT)
    # A value may have commas of its own, as shared_preload_libraries does.
    own = _parse_pairs(re.split(rf",\s*(?={_KEY}\s*=)", pairs) if pairs else [], "--variant")
    if name.lower() == "unlogged":
        own.setdefault("tables", "unlogged")
    return Variant(name, common | own)


def _parse_pairs(pairs: Sequence[str], flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        if not (match := re.fullmatch(rf"\s*({_KEY})\s*=(.*)", pair)) or not pair.isprintable():
            raise UsageError(f"{flag}: {pair!r} is not KEY=VALUE", _HINT)
        key, value = match[1].lower(), match[2].strip()
        if key == "tables" and (value := value.lower()) not in ("logged", "unlogged"):
            raise UsageError(f"{flag}: tables is {value!r}", "Choose logged or unlogged.")
        if key == "scale" and not (
            re.fullmatch("[0-9]{1,7}", value) and 0 < int(value) <= MAX_SCALE
        ):
            raise UsageError(f"scale is {value!r}", f"Give a whole number from 1 to {MAX_SCALE}.")
        if _RESERVED.fullmatch(key):
            raise UsageError(f"{flag} cannot set {key}", "A throwaway cluster chooses it itself.")
        if values.setdefault(key, value) != value:
            raise UsageError(f"{flag} gives {key} two values", "Make a --variant for each.")
    return values
