"""One version of one skill. Its bytes are held in memory, so that they always agree with its digests."""

import codecs
import hashlib
import re
from typing import Any
from urllib.parse import quote

from tiebeam.extension import DefinitionError, Json, quoted, wire
from tiebeam.extensions.skills.folder import MANIFEST, Files
from tiebeam.extensions.yaml_values import read_yaml

MAX_FILES = 512
MAX_SIZE = 16 * 1024 * 1024
"""Bytes in all its files. Every host must take a skill within these two bounds."""
MAX_DESCRIPTION = 1024
MAX_VALUES = 10_000
"""Values in its frontmatter. YAML's aliases could otherwise expand a short text without bound."""
_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_FRONTMATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)


class Skill:
    def __init__(self, path: str, files: Files) -> None:
        """Raises `DefinitionError` with only the cause. The caller adds which skill it is."""
        self.root = f"skill://{quote(path, errors='replace')}"
        self.uri = f"{self.root}/{MANIFEST}"
        self.contents = {f"{self.root}/{quote(name)}": data for name, data in _read(files).items()}
        self.frontmatter = _frontmatter(self.contents[self.uri], path.rpartition("/")[2])
        self.size = sum(map(len, self.contents.values()))
        resources = [
            {"uri": uri, "size": len(data), "digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}
            for uri, data in self.contents.items()
        ]
        self.entry = {"uri": self.uri, "frontmatter": self.frontmatter, "resources": resources}


def _read(files: Files) -> dict[str, bytes]:
    if len(files) > MAX_FILES:
        raise DefinitionError(f"It has {len(files)} files, and hosts need take only {MAX_FILES}.")
    contents, room = {}, MAX_SIZE
    for name, found in files.items():
        if problem := found.problem or ("" if name.isprintable() else "has a name that cannot be shown"):
            raise DefinitionError(f"{quoted(name)} {problem}.")
        try:
            with found.path.open("rb") as stream:
                contents[name] = stream.read(room + 1)
        except OSError as error:
            raise DefinitionError(f"{quoted(name)} cannot be read: {error.strerror}.") from None
        if (room := room - len(contents[name])) < 0:
            raise DefinitionError(f"Its files have over {MAX_SIZE} bytes, which is all that hosts need take.")
    # Hosts look for the frontmatter at the very first byte.
    return contents | {MANIFEST: contents[MANIFEST].removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")}


def _frontmatter(data: bytes, folder: str) -> Json:
    try:
        found = _FRONTMATTER.match(data.decode())
        # An empty line stands in for the opening ---, so that an error names the right line.
        fields = found and read_yaml(f"\n{found[1]}", extra="skills")
        _count_values(fields)
        wire.encode(fields)
    except UnicodeDecodeError:
        raise DefinitionError(f"{MANIFEST} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, TypeError, RecursionError) as error:
        if isinstance(error, DefinitionError):
            raise
        advice = "Put quotes around a value that holds a colon."
        raise DefinitionError(f"The frontmatter of {MANIFEST} is not valid: {error}. {advice}") from None
    if not isinstance(fields, dict):
        raise DefinitionError(
            f"{MANIFEST} must begin with its name and description between two lines of ---."
        )
    name, description = fields.get("name"), fields.get("description")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise DefinitionError("Its name must be up to 64 lower-case letters, digits and single hyphens.")
    if name != folder:
        raise DefinitionError(f"Its name is {name!r}, and must be that of its folder.")
    if not (isinstance(description, str) and description.strip() and len(description) <= MAX_DESCRIPTION):
        raise DefinitionError(f"Its description must be text of 1 to {MAX_DESCRIPTION} characters.")
    return fields


def _count_values(value: Any) -> None:
    values = [value]
    for each in values:
        values += each.values() if isinstance(each, dict) else each if isinstance(each, list) else ()
        if len(values) > MAX_VALUES:
            raise DefinitionError(f"Its frontmatter has over {MAX_VALUES} values.")
