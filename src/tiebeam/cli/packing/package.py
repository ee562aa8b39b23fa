"""A package's name, version and requirements: from the options, else from pyproject.toml, else from the server."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata

import msgspec
from msgspec import Struct

from tiebeam.cli import servers
from tiebeam.cli.packing.contents import Contents
from tiebeam.cli.packing.trial import Trial
from tiebeam.config import document
from tiebeam.errors import DefinitionError

_VERSION = re.compile(r"((?:0|[1-9]\d*)(?:\.(?:0|[1-9]\d*)){0,2})(?:-?(a|b|rc)(?:lpha|eta)?\.?(0|[1-9]\d*))?")
_EXTRA = re.compile(r"""(.+?) *; *extra == ['"](.+)['"]""")


class Project(Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    description: str = ""
    authors: list[dict[str, str]] = []
    dependencies: list[str] = []
    requires_python: str = ""


def read_project(contents: Contents, more: Sequence[str]) -> Project:
    path = contents.root / "pyproject.toml"
    values = document.read(path)[1] if path.exists() else {}
    try:
        project = msgspec.convert(values.get("project", {}), Project)
    except msgspec.ValidationError as error:
        raise DefinitionError(f"{path}: {error}.") from None
    project.dependencies += more
    redirected = _names(values.get("tool", {}).get("uv", {}).get("sources", ()))
    for each in (each for each in project.dependencies if _name(each) != "tiebeam"):
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]* *(?:[\[(<>=!~;@].*)?", each):
            raise DefinitionError(f"{each!r} is no requirement. Write one as httpx>=0.28.")
        if re.search(r"\bfile:", each) or _name(each) in redirected:
            raise DefinitionError(
                f"{_name(each)} comes from a place that other machines lack or would not look in. Copy its code "
                "beside the server, or name it as NAME @ URL."
            )
    # A package is never added by guess, since its name may be a stranger's in the index.
    declared = _names([*project.dependencies, *_tiebeam_requirements(set())])
    installed = metadata.packages_distributions() if contents.imported else {}
    for module, file in contents.imported.items():
        if (names := installed.get(module)) and not declared & _names(names):
            raise DefinitionError(
                f"{file} imports {module}. Add {names[0]} to the dependencies in pyproject.toml, or pass "
                f"--with {names[0]}."
            )
    return project


class Package:
    def __init__(
        self, contents: Contents, project: Project, trial: Trial | None, given: Mapping[str, str | None]
    ) -> None:
        self.contents = contents
        self.tools = trial.tools if trial else []
        said = (
            trial.info
            if trial
            else {key: each for key, each in contents.config.items() if "${" not in str(each)}
        )
        name = (
            project.name
            or said.get("name")
            or servers.name_for(None, str(contents.root / contents.target), None)
        )
        self.name = _normal(given["name"] or str(name)).strip("-")
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", self.name) or self.name == "tiebeam":
            raise DefinitionError("Give it a name of up to 64 letters, digits and hyphens, with --name.")
        self.module = f"{self.name.replace('-', '_')}_packed"
        self.title = str(said.get("title") or said.get("name") or self.name)
        self.version, self.python_version = _versions(
            given["version"] or project.version or said.get("version")
        )
        description = given["description"] or project.description or said.get("description")
        self.description = " ".join(str(description or "").split()) or f"The {self.title} MCP server."
        authors = ", ".join(each["name"] for each in project.authors if "name" in each)
        self.author = given["author"] or authors or self.title
        ours = metadata.metadata("tiebeam")["Requires-Python"]
        self.requires_python = ",".join(dict.fromkeys(filter(None, (ours, project.requires_python))))

        # Tiebeam itself is packed, so its own requirements stand in for it.
        extras = contents.extras | (trial.extras if trial else {"all"})
        for each in project.dependencies:
            if named := re.match(r"(?i)tiebeam *\[(.*?)\]", each):
                extras |= {*named[1].replace(",", " ").split()}
        others = [each for each in project.dependencies if _name(each) != "tiebeam"]
        self.requirements = list(dict.fromkeys([*_tiebeam_requirements(extras), *others]))

        self.bundle_name = f"{self.name}-{self.version}.mcpb"
        self.wheel_stem = f"{self.name.replace('-', '_')}-{self.python_version}"
        self.wheel_name = f"{self.wheel_stem}-py3-none-any.whl"


def _versions(version: object) -> tuple[str, str]:
    """As a bundle spells it, which is semantic versioning, and as a wheel does."""
    if not (found := _VERSION.fullmatch(str(version or 0))):
        raise DefinitionError(f"The version {version!r} must look like 1.2.0 or 1.2.0-rc.1. Pass --version.")
    release, stage, number = ".".join([*found[1].split("."), "0", "0"][:3]), found[2], found[3]
    if not stage:
        return release, release
    return (
        f"{release}-{ {'a': 'alpha', 'b': 'beta'}.get(stage, stage) }.{number}",
        f"{release}{stage}{number}",
    )


def _tiebeam_requirements(extras: set[str]) -> list[str]:
    pairs = (_EXTRA.fullmatch(each) or (None, each, None) for each in metadata.requires("tiebeam") or ())
    return [str(pair[1]) for pair in pairs if pair[2] is None or pair[2] in extras]


def _normal(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())


def _name(requirement: str) -> str:
    return _normal(re.split(r"[^\w.-]", requirement.strip())[0])


def _names(requirements: Iterable[str]) -> set[str]:
    return set(map(_name, requirements))
