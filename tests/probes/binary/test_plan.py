"""The choice of probe sites, checked against an independent disassembler."""

import re
import subprocess
from pathlib import Path

import pytest

from lwlockstat.errors import LwlockstatError
from lwlockstat_probes.binary.code import Code
from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.plan import make_plan
from lwlockstat_probes.binary.sites import Event
from lwlockstat_probes.ebpf.abi import native
from tests.support.servers import arm64_postgres, installation

# What each kernel handles without single-stepping.
EMULATED = {
    "x86_64": re.compile(r"(addr32\s+)?(pushq?\s+%r|(callq?|j[a-z]+)\s+0x|nop$)"),
    "aarch64": re.compile(r"(b|bl|b\.\w+|cbn?z|tbn?z|ret|adrp?)\b"),
}


def full_plan(path):
    image = ElfImage(path)
    return image, make_plan(
        Code(image), num_held_lwlocks=0, lock_calls=True, commands=True, flushes=True
    )


def assert_emulated(image, plan):
    listing = {}
    for extent in {image.function_at(address) for address in plan.sites}:
        limits = f"--start-address={extent.start}", f"--stop-address={extent.stop}"
        command = ["llvm-objdump", "-d", "--no-show-raw-insn", *limits, image.path]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        for address, text in re.findall(r"^ +([0-9a-f]+):\s+(.*)", output, re.MULTILINE):
            listing[int(address, 16)] = text.strip()
    assert [listing[a] for a in plan.sites if not EMULATED[image.machine].match(listing[a])] == []


@pytest.mark.every_server
def test_every_site_is_an_instruction_that_the_kernel_emulates(server_name):
    image, plan = full_plan(installation(server_name).bindir / "postgres")
    assert plan.missing == []
    assert_emulated(image, plan)
    assert any(site.semaphore for site in plan.sites.values()) == server_name.startswith("patched")


@pytest.mark.matrix
def test_arm64():
    image, plan = full_plan(arm64_postgres())
    assert_emulated(image, plan)
    assert [event for event in Event if not plan.has(event)] == [Event.MESSAGE_SKIPPED]
    for site in plan.sites.values():
        if site.taken & Event.WAIT_PREPARE:
            # Only a callee-saved register can carry the lock's address to the sleep.
            assert 19 <= int(site.subject.register[1:]) <= 28
    assert [sentence.split(":")[0] for sentence in plan.missing] == [
        "LockManager waits do not name their table",
        "Without message probes, client backends' phase is `?`",
    ]


def test_a_program_that_is_not_postgres_is_refused():
    with pytest.raises(LwlockstatError, match="no symbol PGSemaphoreLock"):
        full_plan(Path("/bin/true"))


def test_python_and_c_number_the_events_alike():
    assert {event.name: event.value for event in Event} == {
        event.name: getattr(native, event.name) for event in Event
    }
