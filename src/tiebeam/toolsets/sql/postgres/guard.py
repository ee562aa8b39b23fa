"""Bounding a free query on the server, since libpq reads a whole row before anyone can measure it."""

import re

from ..statement import Statement

QUOTED = (
    r"""(?<![\w$])[eE]'(?:[^'\\]|\\.|'')*+'|'[^']*+'|["][^"]*+["]"""
    r"|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*+)?\$).*?(?:(?P=tag)|\Z)"
)
OVERSIZED = "tiebeam: oversized row"
"""Part of the error with which a guarded query ends at a row that is too large."""
_TOKEN = re.compile(rf"{QUOTED}|--[^\r\n]*+|/\*|;", re.DOTALL)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


def guarded(statement: Statement) -> bytes:
    """The same query, from which the server sends at most one surplus row, and no oversized one."""
    text = _before_semicolon(statement.text)
    # A row's text is up to twice as long as its JSON. An oversized row ends the query with a failing cast, whose
    # operand includes the row's size so that the planner cannot evaluate it in advance.
    size = "pg_catalog.octet_length(CAST(tiebeam_row.* AS pg_catalog.text))"
    return (
        f"SELECT * FROM (SELECT * FROM (\n{text}\n) AS query LIMIT {statement.max_rows + 1}) AS tiebeam_row WHERE CASE "
        f"WHEN {size} <= {2 * statement.max_size} THEN true ELSE CAST('{OVERSIZED} ' || {size} AS pg_catalog.bool) END"
    ).encode()


def _before_semicolon(text: str) -> str:
    at = depth = 0
    while token := (_COMMENT_EDGE if depth else _TOKEN).search(text, at):
        if token[0] == ";":
            return text[: token.start()]
        depth += {"/*": 1, "*/": -1}.get(token[0], 0)  # Comments nest.
        at = token.end()
    return text
