"""A site's hold time is as uncertain as the lock's that it is a share of."""

import pytest

from lwlockstat.capture.interval import Sampled
from lwlockstat.capture.sites import SiteRow
from tests.support.synthetic import MS, cells, header, interval, light_row, table_of


@pytest.mark.parametrize(("look_ms", "standard_error_ms"), [(0, 3), (4, 5)])
def test_a_locks_only_site_has_the_locks_error(look_ms, standard_error_ms):
    only = interval(
        0,
        light_row(off_cpu_variance=8 * MS**2),
        sites=[SiteRow("WALWrite", "exclusive", "XLogFlush", 10, 10 * MS, 0.0)],
        sampled=Sampled(10**10, 0, look_ms * MS),
    )
    for name in ("locks", "sites"):
        (figures,) = cells(table_of(name, [header("light"), only]), "hold_ms", "hold_error_ms")
        assert figures == pytest.approx((10, 1.96 * standard_error_ms), rel=1e-3)
