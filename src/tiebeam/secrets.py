"""Keeping secrets out of logs, errors and results.

A secret is recognised in one of three ways: by its value (`Secrets`, and `conceal` for the values that a
config file took from the environment), by the name that it stands under (`is_secret_name`), or by its shape
(`mask_secrets`).
"""

from __future__ import annotations

import binascii
import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, AnyStr

HIDDEN = "HIDDEN"
"""The stand-in in a result. It is valid in a URL, in JSON and in base64."""
MASK = "***"
"""The stand-in in a log."""

_SHORTEST = 4
"""Hiding a shorter value, such as 1 or on, would garble messages and protect nothing."""
_SHORTEST_KEY = 8
"""A credential that is shorter may turn up in an API's data by chance, and so may its base64."""
_SHORTEST_UNNAMED_KEY = 16
_LONGEST_ENCODED = 16 * 1024
"""A longer value is a document, not a key, and is looked for only as it is and in JSON."""
_MOST_COOKIES = 50
_MOST_ESCAPES = 64
"""A value with more punctuation than this is not searched for in mixed escapes, which would be slow."""

_NAMES = r"password|passwd|passphrase|secret|(?<!progress)token|(?:api|private|secret|access)[_-]?key"
# requestState is signed, not encrypted, and holds the answers to earlier questions.
_FIELD = rf"(?i)(?:{_NAMES}|authorization|cookie|requestState)\Z"
_HEADER_OR_QUERY = (
    r"(?i)(?:(?:^|app|application|auth|subscription|licen[cs]e|functions)[-_]?key"
    r"|auth|sig|signature|credentials?|appid)\Z"
)
_PUBLIC_HEADER = r"(?i)accept(?:-.*)?|content-.*|user-agent|host|origin|referer|.*version"
_SHAPES = rf"""(?ix)
    ( (?:{_NAMES}) \\?["']? \s* [=:] \s* ) (?: (?P<quoted> "(?:[^"\\]|\\.)*+" | '[^']*+' ) | [^\s,;&]+ )
  | ( \bbearer \s+ (?!tokens?\b) | \bauthorization \W{{1,6}} (?:basic|token|(?:api)?key) \s+ ) [^\s"',;&]+
  | ( ://[^\s:/@]*: ) [^\s/]+ (?=@)
  | (?<![\w-]) (?-i: eyJ[\w-]{{8,}}\.[\w-]+\.[\w-]* )
  | (?<![\w-]) (?-i: (?:tiebeam_(?:[0-9a-f]{{16}}|at|rt|code)|gh[opsur]|github_pat)_[\w-]{{20,}} )
"""
_NARROW_CHARSETS = ("utf-8", "cp1252", "iso8859-15", "cp1250", "cp1251", "shift_jis", "gbk", "big5", "euc-kr")
_WIDE_CHARSETS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}


class Secrets:
    """Values to hide wherever they come back: as they are, escaped for a URL, JSON, HTML or CSV, or in
    base64 or hex; in text, or in bytes of any common charset.

    `mixed_escapes` also finds a value of which only some characters are escaped, as each encoder sees fit.
    Turn it off for values that a caller chooses, who could choose ones that are slow to search for.
    """

    def __init__(self, *values: str, stand_in: str = HIDDEN, mixed_escapes: bool = True) -> None:
        self._stand_in = stand_in
        self._mixed_escapes = mixed_escapes
        self._spellings: dict[tuple[str, str], _Spelling] = {}
        for value in values:
            self.add(value)

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def add(self, value: str, stand_in: str | None = None, *, after: str = "") -> None:
        """Hide this value too. With `after`, only as a whole word that follows that text."""
        value = value.strip()  # One that was read from a file often ends in a line break.
        if len(value) < _SHORTEST:
            return
        loose = {value, value.replace('"', '""'), *_base64(value)} if self._mixed_escapes else set()
        for text in _whole_spellings(value):
            self._spellings[after, text] = _Spelling(text, after, stand_in or self._stand_in, text in loose)

    def add_credentials(
        self,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        query: Mapping[str, str] | None = None,
    ) -> None:
        """Hide those headers and query values of a request that are named like a credential or came from a
        variable. A query value that may be ordinary data is hidden only where a link repeats it."""
        from urllib.parse import quote_plus

        for name, whole in headers.items() if isinstance(headers, Mapping) else headers:
            if _names_credential(name) or (_variables_in(whole) and not re.fullmatch(_PUBLIC_HEADER, name)):
                for part in {*_credentials_in(name, whole), *_variables_in(whole)}:
                    if len(part) >= _SHORTEST_KEY:
                        self.add(part)
        for name, value in (query or {}).items():
            if _names_credential(name) or _variables_in(value):
                shortest = _SHORTEST_KEY if _names_credential(name) else _SHORTEST_UNNAMED_KEY
                self.add(value, after="" if len(value) >= shortest else f"{quote_plus(name)}=")

    def including(self, *values: str) -> Secrets:
        """A copy that hides these too, such as one caller's own token."""
        copy = Secrets(*values, stand_in=self._stand_in, mixed_escapes=self._mixed_escapes)
        copy._spellings = self._spellings | copy._spellings
        return copy

    def hide(self, data: AnyStr) -> AnyStr:
        """The text or bytes, with a stand-in in place of each value."""
        if not self._spellings:
            return data
        if isinstance(data, str):
            return self._hide(data, None)
        # Latin-1 maps each byte to one character and back, so one search serves for text and for bytes.
        text: str = data.decode("latin-1")
        for charset in (*(_WIDE_CHARSETS if "\0" in text else ()), "utf-8"):
            text = self._hide(text, charset)
        return text.encode("latin-1")

    def hide_in(self, value: Any) -> Any:
        """A JSON value, with each string and key in it hidden."""
        if isinstance(value, dict):
            return {self.hide_in(key): self.hide_in(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.hide_in(member) for member in value]
        return self.hide(value) if isinstance(value, str) else value

    def _hide(self, text: str, charset: str | None) -> str:
        spellings = list(self._spellings.values())  # Another thread may be adding one.
        found = [(*span, each.stand_in) for each in spellings for span in each.find(text, charset)]
        if not found:
            return text
        # A stand-in that is already there stays whole, though a value may be part of its name.
        for stand_in in {each.stand_in for each in spellings} - {MASK}:
            found += [(*span, stand_in) for span in _occurrences(_spelt(stand_in, charset), text)]
        pieces, done = [], 0
        for start, end, stand_in in sorted(found, key=lambda place: (place[0], -place[1])):
            if start >= done:  # Values that overlap share one stand-in.
                pieces += [text[done:start], _spelt(stand_in, charset)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


class _Spelling:
    """One way to write a value. If it is `loose`, each character but A-Z, a-z and 0-9 may be escaped."""

    def __init__(self, text: str, after: str, stand_in: str, loose: bool) -> None:
        self.stand_in = stand_in
        self._text = text
        self._after = after
        self._pieces = re.split(r"([^A-Za-z0-9])", text) if loose else [text]
        if len(self._pieces) > 2 * _MOST_ESCAPES:
            self._pieces = [text]
        self._anchor = max(self._pieces[::2], key=len)
        self._patterns: dict[str | None, re.Pattern[str]] = {}

    def find(self, text: str, charset: str | None) -> list[tuple[int, int]]:
        # Nearly every text lacks the value, and a plain search shows that far sooner than a pattern.
        if _spelt(self._anchor, charset) not in text:
            return []
        spans = list(_occurrences(_spelt(self._text, charset), text))
        if len(self._pieces) > 1:
            spans += [match.span() for match in self._pattern(charset).finditer(text)]
        if not self._after:
            return spans
        before = _spelt(self._after, charset)
        return [
            (start, end)
            for start, end in spans
            if text.endswith(before, 0, start) and not re.match(r"\0*[A-Za-z0-9_%-]", text[end : end + 4])
        ]

    def _pattern(self, charset: str | None) -> re.Pattern[str]:
        def either(character: str) -> str:
            forms = {_spelt(form, charset) for form in _escapes(character)}
            if charset not in _WIDE_CHARSETS:
                forms |= {data.decode("latin-1") for data in _encodings(character)}
            # The group is atomic, so that a run of backslashes cannot make the search backtrack without end.
            return f"(?>{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"

        if charset not in self._patterns:
            pieces = enumerate(self._pieces)
            parts = [either(piece) if odd % 2 else re.escape(_spelt(piece, charset)) for odd, piece in pieces]
            self._patterns[charset] = re.compile("".join(parts))
        return self._patterns[charset]


def _spelt(text: str, charset: str | None) -> str:
    """The text as it looks when bytes in that charset are read as Latin-1."""
    return text if charset is None else text.encode(charset, "surrogatepass").decode("latin-1")


def _occurrences(part: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(part, end)) >= 0:
        end = start + len(part)
        yield start, end


def _whole_spellings(value: str) -> set[str]:
    import json
    from urllib.parse import quote, quote_plus

    data = value.encode(errors="surrogatepass")
    in_json = {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
    spellings = {value, repr(value)[1:-1], repr(data)[2:-1], value.replace('"', '""'), *in_json}
    if len(value) > _LONGEST_ENCODED:
        return spellings
    spellings |= {json.dumps(text)[1:-1] for text in in_json}
    spellings |= {quote(data), quote(data, safe=""), quote_plus(data), *_base64(value)}
    return spellings | ({data.hex(), data.hex().upper()} if len(value) >= _SHORTEST_KEY else set())


def _base64(value: str) -> set[str]:
    """The value's own base64, and the characters that it alone decides at each offset of a longer one."""
    if len(value) < _SHORTEST_KEY:
        return set()
    data, spellings = value.encode(errors="surrogatepass"), set()
    for offset in range(3):
        text = binascii.b2a_base64(bytes(offset) + data, newline=False).decode()
        spellings.add(text[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3])
        spellings |= set() if offset else {text, text.rstrip("=")}
    return spellings | {text.replace("+", "-").replace("/", "_") for text in spellings}


def _encodings(character: str) -> set[bytes]:
    return {character.encode(charset, "ignore") for charset in _NARROW_CHARSETS} - {b""}


@functools.lru_cache(maxsize=256)
def _escapes(character: str) -> frozenset[str]:
    import json

    code, units = ord(character), character.encode("utf-16-be", "surrogatepass")
    forms = {character, f"&#{code};", f"&#{code:03};", _ENTITIES.get(character, character)}
    backslashed = {f"\\{character}", json.dumps(character)[1:-1]}
    for case in (str.lower, str.upper):
        forms.add(f"&#x{case(f'{code:x}')};")
        backslashed.add("".join(f"\\u{case(unit)}" for unit in units.hex(" ", 2).split()))
        for data in _encodings(character):
            forms |= {"".join(f"{sign}{case(f'{byte:02x}')}" for byte in data) for sign in ("%", "%25")}
    forms |= backslashed | {json.dumps(form)[1:-1] for form in backslashed}
    return frozenset(forms | {"+"} if character == " " else forms)


def _credentials_in(header: str, value: str) -> list[str]:
    """A header's value without its scheme, and the parts of it that are secret by themselves."""
    bare = re.sub(r"^(?i:Bearer|Basic|Token|Bot|Api-?Key|Key) +", "", value.strip())
    if header.lower() == "cookie":
        return [bare, *(pair.partition("=")[2].strip(' "') for pair in bare.split(";")[:_MOST_COOKIES])]
    if value.strip().lower().startswith("basic "):
        with contextlib.suppress(ValueError):
            pair = binascii.a2b_base64(bare).decode()
            user, _, password = pair.partition(":")
            # Some APIs take the key as the user, with no password or a token one.
            return [bare, pair, password if len(password) >= _SHORTEST_KEY else user]
    return [bare]


def is_secret_name(name: str) -> bool:
    """Whether a field of this name holds a secret, as `password` and `apiKey` do."""
    return re.search(_FIELD, name) is not None


def _names_credential(name: str) -> bool:
    return is_secret_name(name) or re.search(_HEADER_OR_QUERY, name) is not None


_variables = Secrets()
_variable_values: set[str] = set()


def _variables_in(text: str) -> list[str]:
    return [value for value in _variable_values if value in text]


def remember(variable: str, value: str) -> None:
    """Note a value that came from the environment, for `conceal` and `Secrets.add_credentials`."""
    from urllib.parse import unquote

    value = value.strip()
    passwords = re.findall(r"://[^/@:]*:(.+)@", value)
    for secret in (value, *passwords, *map(unquote, passwords)):
        if len(secret) >= _SHORTEST:
            _variable_values.add(secret)
            _variables.add(secret, f"${{{variable}}}")


def conceal(text: str) -> str:
    """The text with `${VAR}` in place of each value that a config file took from the environment."""
    return _variables.hide(text)


def mask_secrets(text: str) -> str:
    """`conceal`, and hide what plainly is a credential: a password in a URL, a bearer token, `secret=...`."""

    def hide(match: re.Match[str]) -> str:
        quote = (match["quoted"] or "")[:1]
        return f"{match[1] or match[3] or match[4] or ''}{quote}{MASK}{quote}"

    return re.sub(_SHAPES, hide, conceal(text))
