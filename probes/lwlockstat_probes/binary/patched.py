"""Sites from the USDT probes that the patches in probes/postgres add to a server."""

import re

from lwlockstat_probes.binary.code import Code, UnexpectedCodeError
from lwlockstat_probes.binary.sites import Edge, Event, Operand, Sites, constant

# Each probe's events, and which of its arguments are the subject, the mode and the outcome.
_Meaning = tuple[Event, int | None, int | None, int | None]
LOCK_PROBES: dict[str, _Meaning] = {
    "lwlock__acquire__enter": (Event.ACQUIRE_ENTER, 0, 2, None),
    "lwlock__acquire__return": (Event.ACQUIRE_RETURN, None, None, 3),
    "lwlock__release__enter": (Event.RELEASE_ENTER, 0, None, None),
    "lwlock__release__return": (Event.RELEASE_RETURN, None, None, None),
}
LOOP_PROBES: dict[str, _Meaning] = {
    "command__read__start": (Event.READ_START, None, None, None),
    "command__start": (Event.MESSAGE_TYPE | Event.READ_END, 0, None, None),
    "command__done": (Event.LOOP_TOP, None, None, None),
    "ready__for__query__start": (Event.READY_START, None, None, None),
    "ready__for__query__done": (Event.READY_END, None, None, None),
    "ignore__till__sync": (Event.MESSAGE_SKIPPED, None, None, None),
}
# Such as -4@$0, 8@%rbx or 4@-20(%rbp) on x86-64, and 4@0, 8@x19 or 4@[sp, 20] on arm64.
_CONSTANT = re.compile(r"\$?(?P<value>-?\d+)")
_REGISTER = re.compile(r"%?(?P<register>[a-z]\w+)")
_MEMORY = (
    re.compile(r"(?P<value>-?\d+)?\(%(?P<register>\w+)\)"),
    re.compile(r"\[(?P<register>\w+)(, ?#?(?P<value>-?\d+))?\]"),
)


def has_probes(code: Code, probes: dict[str, _Meaning]) -> bool:
    return {probe.name for probe in code.image.usdt_probes} >= probes.keys()


def add_probes(sites: Sites, code: Code, probes: dict[str, _Meaning]) -> None:
    for probe in code.image.usdt_probes:
        if probe.name in probes:
            event, *positions = probes[probe.name]
            subject, mode, outcome = (
                None if position is None else _operand(code, probe.arguments[position])
                for position in positions
            )
            site = sites.add(Edge(code.at(probe.address)), event, outcome)
            site.subject, site.mode, site.semaphore = subject, mode, probe.semaphore


def _operand(code: Code, argument: str) -> Operand:
    size, _, place = argument.partition("@")
    if match := _CONSTANT.fullmatch(place):
        return constant(int(match["value"]))
    for pattern in (_REGISTER, *_MEMORY):
        match = pattern.fullmatch(place)
        if match and (register := code.machine.full_name(match["register"])) in (
            code.machine.registers
        ):
            if pattern is _REGISTER:
                return Operand("register", register, size=abs(int(size)))
            return Operand("memory", register, int(match["value"] or 0), abs(int(size)))
    raise UnexpectedCodeError(f"the probe argument {argument} was not understood")
