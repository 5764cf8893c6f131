import pytest
from hypothesis import given
from hypothesis import strategies as st

from lwlockstat_probes.sampling.statements import MAX_TEXT, without_constants


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("UPDATE t2 SET a = a + $1\n WHERE b$1 = $2", "UPDATE t2 SET a = a + $1 WHERE b$1 = $2"),
        ("select \"it's\" from t where a = 'x''y'", 'select "it\'s" from t where a = ?'),
        ("/* user=ann */ SELECT 4111.5e3 -- token", "SELECT ?"),
        ("SELECT $k$ a $$ b $k$, $$c$$", "SELECT ?, ?"),
        ("SELECT 1 /* a /* b */ hunter2 */", "SELECT ? ..."),
        (r"SELECT E'a\' hunter2', 1", "SELECT E ..."),
        ("ALTER ROLE ann PASSWORD 'hunter2'", "ALTER ROLE ..."),
        ("SET app.key = hunter2", "SET app ..."),
        ("DO $$ BEGIN PERFORM 'hunter2'; END $$", "DO ..."),
        ("COMMIT", "COMMIT"),
        ("SELECT '" + "x" * MAX_TEXT + "'", "SELECT ..."),
    ],
)
def test_constants_and_comments_are_dropped(text, shown):
    assert without_constants(text) == shown


@given(*[st.text("ab '\"\\$-/*\n", max_size=8)] * 2)
def test_nothing_of_a_string_survives(before, after):
    for quoted in (
        "'" + f"{before}hunter2{after}".replace("'", "''") + "'",
        "E'" + f"{before}hunter2{after}".replace("\\", "\\\\").replace("'", "\\'") + "'",
        f"$q${before}hunter2{after}$q$",
    ):
        assert "hunter2" not in without_constants(f"SELECT f({quoted}, {quoted})")
