"""Loading a server from Python, and keeping track of the files that servers came from."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from types import ModuleType

from tiebeam.errors import DefinitionError, did_you_mean
from tiebeam.server import Server

files: set[str] = set()
"""What targets were read from, for --reload to watch."""
folders: set[str] = set()
"""Where the Python targets' own modules are."""
loading: list[str] = []
"""The targets whose code is running now, the innermost last."""


def watch_file(path: str | os.PathLike[str]) -> None:
    """Have --reload serve the target anew when this file changes."""
    files.add(os.fspath(path))


def split(target: str) -> tuple[str, str | None]:
    """The file or module, and the variable's name if one is given. A drive letter's colon is no separator."""
    source, _, name = target.rpartition(":")
    return (source, name) if source and name.isidentifier() else (target, None)


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


def is_config(target: str) -> bool:
    return target.lower().endswith(".toml")


def is_python_file(target: str) -> bool:
    return split(target)[0].lower().endswith(".py")


def is_file(target: str) -> bool:
    """As opposed to a module or a URL."""
    return not is_url(target) and (
        is_config(target) or is_python_file(target) or bool({"/", os.sep} & {*target})
    )


def load_python(target: str, folder: str) -> Server:
    """Paths start at `folder`, where modules are looked for too."""
    loading.append(target)
    try:
        return _find_server(target, folder)
    finally:
        loading.pop()


def authors_traceback(error: BaseException) -> str | None:
    """For a failure while a target was loaded, the part of its traceback that is not ours."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    ours = [index for index, frame in enumerate(report.stack) if frame.filename == __file__]
    if not ours:
        return None
    report.stack[:] = [frame for frame in report.stack[ours[-1] + 1 :] if "<frozen " not in frame.filename]
    return "".join(report.format()).rstrip()


def _find_server(target: str, folder: str) -> Server:
    source, name = split(target)
    if is_file(source):
        origin = os.path.join(folder, os.path.expanduser(source))
        module = _import_file(os.path.realpath(origin))
    else:
        module = _import_module(source, os.path.realpath(folder))
        origin = getattr(module, "__file__", None) or ""
    servers = {key: value for key, value in vars(module).items() if isinstance(value, Server)}
    if name is None and (len(set(servers.values())) == 1 or "server" in servers):
        name = "server" if "server" in servers else next(iter(servers))
    if name is None:
        advice = (
            f"Name one, as in {source}:{next(iter(servers))}." if servers else 'Add server = Server("name").'
        )
        raise DefinitionError(f"{source} holds {len(servers)} servers. {advice}")
    found = getattr(module, name, None)
    found = found() if callable(found) else found
    if not isinstance(found, Server):
        raise DefinitionError(f"{source} has no tiebeam.Server named {name!r}.{did_you_mean(name, servers)}")
    found.origin = origin or found.origin  # As typed, so that its state follows a symlink that is repointed.
    return found


def _import_file(path: str) -> ModuleType:
    files.add(path)
    if (folder := os.path.dirname(path)) not in sys.path and os.path.isfile(path):
        sys.path.append(folder)  # Last, so that a file called json.py shadows nothing.
    name = _module_name(path)
    spec = importlib.util.spec_from_file_location(name, path) if os.path.isfile(path) else None
    if spec is None or spec.loader is None:
        raise DefinitionError(f"There is no Python file at {path}.")
    folders.add(folder)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _module_name(path: str) -> str:
    """A name by which a pool's processes can import the file: its own, unless another module has that name."""
    name = os.path.splitext(os.path.basename(path))[0].replace(".", "_")
    if name in sys.modules:
        found = getattr(sys.modules[name], "__file__", None)
    else:
        found = getattr(importlib.util.find_spec(name), "origin", None)
    if found and os.path.realpath(found) == path and name != "__main__":
        return name
    name = f"tiebeam.served.{name}"
    while getattr(sys.modules.get(name), "__file__", path) != path:  # A namesake in another folder.
        name += "_"
    return name


def _import_module(source: str, folder: str) -> ModuleType:
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise DefinitionError(
            f"There is no module {source!r}. Give file.py, module:name or a .toml file."
        ) from None
    if file := getattr(module, "__file__", None):
        files.add(file)
        package = getattr(sys.modules[source.partition(".")[0]], "__path__", [os.path.dirname(file)])
        folders.update(each for each in package if not each.endswith("-packages"))
        if file.startswith(folder + os.sep):
            folders.add(folder)
    return module
