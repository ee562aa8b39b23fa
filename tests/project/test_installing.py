import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.processes import ROOT, require


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_calculates_when_installed_elsewhere(source, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, project], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = [require("git"), "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            subprocess.run([*git, *words], check=True)
        requirement = f"git+{project.as_uri()}"
    venv.create(tmp_path / "home", symlinks=sys.platform != "win32")
    folders = sysconfig.get_paths("venv", {"base": tmp_path / "home"})
    programs = Path(folders["scripts"])
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "home", "install", "--no-compile"]
    subprocess.run([*pip, "-c", ROOT / "constraints.txt", requirement], check=True)

    output = subprocess.check_output(
        [programs / "tiebeam", "call", "calculate", "3847 * 291 - 1560"], cwd=tmp_path
    )
    assert json.loads(output)["value"] == "1117917"
    # The help loads every command, so none may need an extra to be imported.
    assert b"chat" in subprocess.check_output([programs / "tiebeam", "--help"])
    installed = Path(folders["purelib"], "tiebeam")
    packaged = {
        path.relative_to(project / "src" / "tiebeam") for path in (project / "src" / "tiebeam").rglob("*.*")
    }
    assert [path for path in packaged if not (installed / path).exists()] == []
