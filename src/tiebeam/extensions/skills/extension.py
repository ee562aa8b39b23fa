"""Keeping a server's resources in step with a folder of skills. Each worker looks for changes itself."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from tiebeam.extension import DefinitionError, Extension, Host, Json, Method, Revision, Worker
from tiebeam.extensions.files import POLL_INTERVAL
from tiebeam.extensions.skills import folder
from tiebeam.extensions.skills.folder import MANIFEST, Files
from tiebeam.extensions.skills.methods import METHODS, SkillFile
from tiebeam.extensions.skills.skill import Skill
from tiebeam.protocol.extensions import SKILLS

MAX_TOTAL_SIZE = 128 * 1024 * 1024
"""Bytes in all the skills of one folder."""
logger = logging.getLogger("tiebeam")


class Skills(Extension):
    def __init__(self, root: str | os.PathLike[str], scopes: Sequence[str] | None) -> None:
        self._root = Path(os.path.abspath(Path(root).expanduser()))
        self._scopes = scopes
        self._seen: dict[str, Files] = {}
        self._skills: dict[str, Skill] = {}
        self._served: dict[str, Skill] = {}
        """For each resource, the skill that it is read from."""
        self._problems: list[str] = []

    def setup(self, server: Host) -> None:
        self._server = server
        skills, problems = self._look()
        if problems or not skills:
            raise DefinitionError(
                "\n".join(problems)
                or f"{self._root} holds no skill. Each is a folder with a {MANIFEST} in it."
            )
        self._publish(skills)

    def capabilities(self, worker: Worker, revision: Revision) -> Json:
        return {SKILLS: {"directoryRead": True}}

    def methods(self) -> Iterable[Method]:
        return METHODS

    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[None]:
        polling = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            polling.cancel()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            skills, problems = await asyncio.to_thread(self._look)
            try:
                self._publish(skills)
            except DefinitionError as error:
                problems.append(str(error))
            for problem in (each for each in problems if each not in self._problems):
                logger.warning("%s What was served before stays.", problem)
            self._problems = problems

    def _look(self) -> tuple[dict[str, Skill], list[str]]:
        """The skills to serve, and what is wrong. One that has gone bad keeps its last good version."""
        try:
            found = folder.scan(self._root)
        except OSError as error:
            return self._skills, [f"Cannot read {error.filename}: {error.strerror}."]
        except DefinitionError as error:
            return self._skills, [str(error)]
        skills, problems = {path: self._skills[path] for path in found if path in self._skills}, []
        for path, files in found.items():
            if files != self._seen.get(path):
                try:
                    skill = Skill(path, files)
                    if sum(each.size for each in (skills | {path: skill}).values()) > MAX_TOTAL_SIZE:
                        raise DefinitionError(
                            f"With it, the folder's skills have over {MAX_TOTAL_SIZE} bytes."
                        )
                    skills[path] = skill
                except DefinitionError as error:
                    problems.append(f"Cannot serve the skill {path!r} in {self._root}. {error}")
        self._seen, self._skills = found, skills
        return skills, problems

    def _publish(self, skills: dict[str, Skill]) -> None:
        # A file of a skill inside another is read from the inner one, which sorts later.
        wanted = {uri: skills[path] for path in sorted(skills) for uri in skills[path].contents}
        for uri in wanted.keys() - self._served.keys():
            if self._server.component("resources", uri):
                raise DefinitionError(f"Cannot serve the skills in {self._root}. Something else is at {uri}.")
        for uri in [uri for uri in self._served | wanted if self._served.get(uri) is not wanted.get(uri)]:
            if before := self._server.component("resources", uri):
                self._server.remove_resource(uri)
            self._served.pop(uri, None)
            if skill := wanted.get(uri):
                self._add(skill, uri, is_enabled=not before or before.enabled)
                self._served[uri] = skill
            self._server.notify_resource_updated(uri, everywhere=False)

    def _add(self, skill: Skill, uri: str, *, is_enabled: bool) -> None:
        file, name = SkillFile(skill, uri), skill.frontmatter["name"]
        options: Json = {"name": unquote(uri.rpartition("/")[2]), "listed": False}
        if uri == skill.uri:
            title = name.replace("-", " ").title()
            options = {"name": name, "title": title, "description": skill.frontmatter["description"]}
        self._server.add_resource(
            uri, file.read, mime_type=file.mime_type, scopes=self._scopes, enabled=is_enabled, **options
        )
