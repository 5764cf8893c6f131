"""Reading pg_stat_statements without passing on anything that a statement quoted."""

import re
from collections.abc import Iterable

from lwlockstat_probes.sampling.session import Session, sql_array

MAX_TEXT = 2000

# The extension's own functions, wherever it was installed, and only if its library is loaded.
_FUNCTIONS = """
SELECT p.proname, p.pronamespace::regnamespace::text || '.' || quote_ident(p.proname)
FROM pg_extension e
JOIN pg_depend d ON d.refclassid = 'pg_extension'::regclass AND d.refobjid = e.oid
    AND d.classid = 'pg_proc'::regclass AND d.deptype = 'e'
JOIN pg_proc p ON p.oid = d.objid
WHERE e.extname = 'pg_stat_statements' AND has_schema_privilege(p.pronamespace, 'USAGE')
    AND EXISTS (SELECT FROM pg_settings WHERE name = 'pg_stat_statements.max')
"""

_TOKEN = re.compile(
    r"""(?P<keep> "(?:[^"]|"")*" | [^\W\d][\w$]* | \$\d+ )
      | (?P<comment> --[^\n\r]* | /\*(?:(?!/\*).)*?\*/ )
      | (?P<constant> '(?:[^'\\]|'')*'(?!') | (?P<tag>\$\w*\$).*?(?P=tag) | \.?\d[\w.]* )
      | (?P<unclear> ['"$] | /\* )
      | (?P<other> . )""",
    re.VERBOSE | re.DOTALL,
)
_PLANNED = re.compile(
    r"[\s(]*(select|insert|update|delete|merge|with|values|table|prepare)\b", re.I
)
_COMMAND = re.compile(r"[A-Za-z]+(?: [A-Za-z]+\b)?")


def statement_functions(session: Session) -> dict[str, str]:
    """Qualified and quoted names by plain name; empty if this database lacks the extension."""
    return dict(session.rows(_FUNCTIONS))


def read_texts(session: Session, function: str, query_ids: Iterable[int]) -> dict[int, str]:
    rows = session.rows(
        f"SELECT DISTINCT ON (queryid) queryid, left(query, {MAX_TEXT + 1}) FROM {function}(true)"
        f" WHERE queryid = ANY({sql_array(query_ids, 'int8')}) AND query IS NOT NULL"
    )
    return {query_id: without_constants(text) for query_id, text in rows}


def without_constants(text: str) -> str:
    """Drop comments and constants, which the server leaves in more often than one would think.

    It keeps them in utility statements, such as ALTER ROLE with a password, and in any statement
    whose entry was evicted between parsing and execution. Where the end of a constant is in
    doubt, the text stops there.
    """
    pieces = []
    cut = len(text) > MAX_TEXT
    for token in _TOKEN.finditer(text[:MAX_TEXT]):
        if token["unclear"]:
            cut = True
            break
        pieces.append("?" if token["constant"] else " " if token["comment"] else token[0])
    plain = " ".join("".join(pieces).split())
    if not _PLANNED.match(plain):
        # A utility statement can carry a secret even as a bare word: SET app.key = word.
        command = _COMMAND.match(plain)
        shown = command[0] if command else ""
        cut = cut or shown != plain.rstrip(";")
        plain = shown
    return f"{plain} ...".lstrip() if cut else plain
