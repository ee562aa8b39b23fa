"""The bundle and the wheel. Both hold one Python package: a launcher, the server's files, and Tiebeam."""

import base64
import csv
import hashlib
import io
import json
import zipfile
from importlib import resources
from pathlib import Path
from string import Template

import tiebeam
from tiebeam.cli.packing.manifests import ENTRY_POINT, as_json
from tiebeam.cli.packing.package import Package
from tiebeam.cli.servers import ON_STDIO
from tiebeam.protocol.wire import Json

Files = dict[str, bytes]


def bundle(package: Package, manifest: Json) -> bytes:
    project = {
        "name": package.name,
        "version": package.python_version,
        "requires-python": package.requires_python,
        "dependencies": package.requirements,
    }
    lines = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in project.items())
    start = f'from {package.module} import main\n\nif __name__ == "__main__":\n    main()\n'
    own = {"manifest.json": as_json(manifest), "pyproject.toml": f"[project]\n{lines}".encode()}
    return _zip(own | {ENTRY_POINT: start.encode()} | _code(package))


def wheel(package: Package) -> bytes:
    info = f"{package.wheel_stem}.dist-info"
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {package.name}",
        f"Version: {package.python_version}",
        f"Summary: {package.description}",
        f"Requires-Python: {package.requires_python}",
        *(f"Requires-Dist: {each}" for each in package.requirements),
    ]
    texts = {
        "METADATA": "\n".join(fields),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: tiebeam\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "entry_points.txt": f"[console_scripts]\n{package.name} = {package.module}:main",
    }
    files = _code(package) | {f"{info}/{name}": f"{text}\n".encode() for name, text in texts.items()}
    writer = csv.writer(record := io.StringIO())
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        writer.writerow([name, f"sha256={digest}", len(data)])
    writer.writerow([f"{info}/RECORD", "", ""])
    return _zip(files | {f"{info}/RECORD": record.getvalue().encode()})


def _code(package: Package) -> Files:
    """Tiebeam is copied in, since a requirement on its name would fetch a stranger's package, or none."""
    template = resources.files(__package__).joinpath("launcher.py.template").read_text("utf-8")
    launcher = Template(template).substitute(target=repr(package.contents.target), on_stdio=repr(ON_STDIO))
    files = {"__init__.py": launcher.encode()}
    files |= {f"server/{name}": data for name, data in sorted(package.contents.files.items())}
    library = Path(tiebeam.__file__).parent
    for path in sorted(library.rglob("*")):
        if path.is_file() and "__pycache__" not in (name := path.relative_to(library)).parts:
            files[f"lib/tiebeam/{name.as_posix()}"] = path.read_bytes()
    return {f"{package.module}/{name}": data for name, data in files.items()}


def _zip(files: Files) -> bytes:
    """The same files give the same bytes, and so the same digest in server.json."""
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, (0o100755 if data[:2] == b"#!" else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return output.getvalue()
