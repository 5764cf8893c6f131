"""The runs of a study, and their order."""

import random
import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from lwlockstat.errors import UsageError
from lwlockstat.tables.scaling import COMMANDS_SUFFIX
from lwlockstat_cli.sweep.variants import Variant

MAX_CLIENTS = 10_000
MAX_COUNTS = 100
# Set on every capture, so the user's labels may not use them.
OWN_LABELS = ("variant", "clients", "repeat")

Level = Literal["sql", "light", "full"]


@dataclass(frozen=True)
class Run:
    variant: Variant
    clients: int
    # None for the run with per-message probes, whose throughput is not the server's own.
    repeat: int | None

    @property
    def is_detailed(self) -> bool:
        return self.repeat is None

    @property
    def series(self) -> str:
        """A name and a folder of their own keep the detailed runs out of a variant's figures."""
        return self.variant.name + COMMANDS_SUFFIX * self.is_detailed

    @property
    def path(self) -> PurePath:
        return PurePath(self.series, f"clients-{self.clients}-repeat-{self.repeat or 1}.jsonl")

    @property
    def labels(self) -> dict[str, str]:
        values = self.series, str(self.clients), str(self.repeat or 1)
        return dict(zip(OWN_LABELS, values, strict=True))

    def __str__(self) -> str:
        kind = "with per-message probes" if self.is_detailed else f"repeat {self.repeat}"
        return f"{self.variant.name}, {self.clients} client{'s' * (self.clients != 1)}, {kind}"


@dataclass(frozen=True)
class Study:
    variants: list[Variant]
    clients: list[int]
    repeats: int
    seconds: int
    warmup_seconds: int
    interval: float
    # Throughput is taken at `light`, or `sql`; `full` applies to the detailed runs alone.
    level: Level
    detailed: bool
    collector: str | None = None
    allow_shared_binary: bool = False
    labels: dict[str, str] = field(default_factory=dict)

    def runs(self) -> list[Run]:
        """Every point once before any is repeated, so that drift falls on all of them alike.

        Client counts are shuffled anew each round. The variants of one count run back to back,
        and take turns to go first. The order depends on the plan alone, so it survives a resume.
        """
        rounds: list[int | None] = [*range(1, self.repeats + 1), *[None] * self.detailed]
        runs = []
        for turn, repeat in enumerate(rounds):
            for clients in random.Random(turn).sample(self.clients, len(self.clients)):
                first = (turn + self.clients.index(clients)) % len(self.variants)
                in_turn = self.variants[first:] + self.variants[:first]
                runs += [Run(variant, clients, repeat) for variant in in_turn]
        return runs

    def describe(self) -> dict[str, str]:
        """What must stay the same for runs to belong together."""
        return {
            "clients": ",".join(map(str, self.clients)),
            "repeats": str(self.repeats),
            "duration": f"{self.seconds}s",
            "warmup": f"{self.warmup_seconds}s",
            "interval": f"{self.interval:g}s",
            "level": self.level,
            "commands": "yes" if self.detailed else "no",
            "collector": self.collector or "any",
            **{f"label {key}": value for key, value in self.labels.items()},
            **{
                f"variant {variant.name}": ",".join(map("=".join, sorted(variant.values.items())))
                for variant in self.variants
            },
        }


def parse_clients(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(
        re.fullmatch("[0-9]{1,5}", word) and 0 < int(word) <= MAX_CLIENTS for word in words
    ):
        raise UsageError(
            f"--clients: {text[:80]!r} is not a list of numbers from 1 to {MAX_CLIENTS}",
            "Write it like 1,8,64.",
        )
    if len(counts := sorted(set(map(int, words)))) > MAX_COUNTS:
        raise UsageError(f"--clients has over {MAX_COUNTS} counts", "Choose fewer.")
    return counts
