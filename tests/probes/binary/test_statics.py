"""The interpreter on whole server binaries that are not running, arm64's among them."""

import pytest

from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.interpreter import Interpreter
from lwlockstat_probes.binary.statics import ProcFields, Statics
from tests.support.loaded import loaded
from tests.support.servers import arm64_postgres, installation

# The figures are PostgreSQL 15's, and the system's server may be any version.
pytestmark = pytest.mark.matrix


def x86_64_postgres():
    return installation("patched-15").bindir / "postgres"


@pytest.fixture(scope="module", params=[x86_64_postgres, arm64_postgres])
def image(request):
    return ElfImage(request.param())


def test_statics_and_struct_offsets_are_found(image):
    statics = Statics(Interpreter(image, 0), loaded(image))
    held, variables = statics.held_locks(), image.section_range(".bss")
    assert held.count in variables and held.array in variables
    assert held.count not in range(held.array, held.array + 200 * 16)
    assert (statics.user_id_offset(), statics.appname_offset()) == (52, 240)
    assert statics.query_id_offset() == 424
    assert statics.proc_fields() == ProcFields(880, 94, 95, 96, wait_event=None)


def names_in(image, function, calls):
    interpreter, read = Interpreter(image, 0), loaded(image)
    # The only library function on the way is dcgettext.
    runs = (
        interpreter.call(function, *each, read=read, library=lambda call: call.argument(1))
        for each in calls
    )
    return [read(run.result, 64).partition(b"\0")[0].decode() for run in runs]


def test_names_come_from_the_binarys_own_functions(image):
    events = [(0x01000004,), (0x0100003C,), (0x03000005,), (0x06000000,), (0x0100FFFF,)]
    assert names_in(image, "pgstat_get_wait_event", events) == [
        *("ProcArray", "BufferMapping", "transactionid", "ClientRead", "extension")
    ]
    assert names_in(image, "GetBackendTypeDesc", [(3,)]) == ["client backend"]


def test_arm64_gives_the_same_names_as_x86_64():
    images = ElfImage(arm64_postgres()), ElfImage(x86_64_postgres())
    events = [(kind << 24 | event,) for kind in range(1, 11) for event in range(40)]
    for function, calls in (
        ("pgstat_get_wait_event", events),
        ("pgstat_get_wait_event_type", events),
        ("GetBackendTypeDesc", [(number,) for number in range(16)]),
    ):
        arm64, x86_64 = (names_in(each, function, calls) for each in images)
        assert arm64 == x86_64
