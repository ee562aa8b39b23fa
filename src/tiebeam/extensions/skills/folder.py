"""Finding the skills in a folder, and their files. Nothing hidden, and nothing outside it, counts."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tiebeam.extension import DefinitionError

MANIFEST = "SKILL.md"
MAX_ENTRIES = 20_000
"""Files and folders below the root."""


class Found(NamedTuple):
    path: Path
    """With any link followed."""
    size: int = 0
    changed: int = 0
    problem: str = ""
    """Why it cannot be served."""


Files = dict[str, Found]


def scan(root: Path) -> dict[str, Files]:
    """Each skill's files, by its path below the root. A root that is itself a skill goes by its own name."""
    real = root.resolve()  # Each time, since a deployment may repoint it.
    files: Files = {}
    for count, (name, found) in enumerate(_walk(real, real, "")):
        if count == MAX_ENTRIES:
            raise DefinitionError(f"{root} holds more than {MAX_ENTRIES} files. Serve a smaller folder.")
        if found:
            files[name] = found
    if MANIFEST in files:
        files = {f"{root.name}/{name}": found for name, found in files.items()}
    skills: dict[str, Files] = {
        name.removesuffix(f"/{MANIFEST}"): {} for name in files if name.endswith(f"/{MANIFEST}")
    }
    for name, found in files.items():
        parts = name.split("/")
        for end in range(1, len(parts)):  # The files of a skill inside another belong to both.
            if (skill := "/".join(parts[:end])) in skills:
                skills[skill]["/".join(parts[end:])] = found
    return skills


def _walk(root: Path, folder: Path, prefix: str) -> Iterator[tuple[str, Found | None]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in (each for each in entries if not _is_hidden(each.name)):
        name, path = prefix + entry.name, Path(entry.path)
        # A junction on Windows is a link that `is_symlink` does not report.
        is_link = entry.is_symlink() or (os.name == "nt" and path.resolve() != path)
        if entry.is_dir() and not is_link:
            yield name, None
            yield from _walk(root, path, f"{name}/")
        elif entry.is_dir() and (path / MANIFEST).exists():
            yield (
                f"{name}/{MANIFEST}",
                Found(path, problem="is behind a link to a folder. Copy the folder here"),
            )
        elif name.upper().rpartition("/")[2] == MANIFEST.upper() and not (folder / MANIFEST).exists():
            yield prefix + MANIFEST, Found(path, problem=f"is spelled {entry.name}. Rename it")
        else:
            yield name, _examine(root, Path(os.path.realpath(path)) if is_link else path)


def _examine(root: Path, path: Path) -> Found:
    if not path.is_relative_to(root) or any(map(_is_hidden, path.relative_to(root).parts)):
        return Found(path, problem="is a link to something hidden or outside the folder. Copy that here")
    try:
        status = path.stat()
    except OSError as error:
        return Found(path, problem=f"cannot be read: {error.strerror}")
    problem = "" if stat.S_ISREG(status.st_mode) else "is no regular file"
    return Found(path, status.st_size, status.st_mtime_ns, problem)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"
