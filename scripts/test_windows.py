"""Install Windows Python into .scratch/windows, and run the tests with it under Wine. Arguments go to pytest.

It needs x86-64 Debian and micromamba. Run as root, it installs Wine too.
"""

import os
import select
import shutil
import subprocess
import sys
import tomllib

from environment import PYTHON, ROOT, ensure, install

HOME = ROOT / ".scratch" / "windows"
WINDOWS_PYTHON = HOME / "python"
SITE = WINDOWS_PYTHON / "Lib" / "site-packages"
PREFIX = HOME / "wine"
PROGRAMS = ["", "Library/bin", "Scripts", "Lib/site-packages/bin"]
VERSION = "3.11"
BINUTILS = "x86_64-w64-mingw32-"
LONGEST_TIMEOUT = 2_000_000
"""Seconds. A socket on Windows refuses much more, though Linux takes it."""
PINS = [ROOT / "pyproject.toml", ROOT / "constraints.txt"]


def run(*command, **options):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, **options)


def on_drive(path):
    """Wine shows the whole file system as drive Z."""
    return "Z:" + str(path).replace("/", "\\")


def python(*arguments):
    """Its exit code. Under Wine, Python cannot start with a Linux file as its output, so that is a pipe."""
    command = ["wine", WINDOWS_PYTHON / "python.exe", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        # Wine's own services may inherit the pipe, and keep it open after Python has ended.
        while (ready := select.select([process.stdout], [], [], 1)[0]) or process.poll() is None:
            if ready and not os.write(1, os.read(process.stdout.fileno(), 4096)):
                break
    return process.returncode


def install_wine():
    if shutil.which("wine") and shutil.which(f"{BINUTILS}ld"):
        return
    packages = ["wine", "wine64", "binutils-mingw-w64-x86-64"]
    if os.geteuid():
        sys.exit(f"Install these Debian packages first: {' '.join(packages)}.")
    run("apt-get", "update", "-qq")
    apt = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages]
    run(*apt, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, stdout=subprocess.DEVNULL)


def create_windows():
    ready = PREFIX / "ready"
    if ready.exists():
        return
    run("wine", "wineboot", "--init")
    run("wine", "winecfg", "-v", "win10")
    # Wheels built from Rust take random bytes from this library, which Wine 8 lacks.
    library = PREFIX / "drive_c" / "windows" / "system32" / "bcryptprimitives.dll"
    if not library.exists():
        (HOME / "random.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        run(f"{BINUTILS}as", "-o", "empty.o", cwd=HOME)
        run(f"{BINUTILS}ld", "--shared", "--entry=0", "-o", library, "empty.o", "random.def", cwd=HOME)
    ready.touch()


def requirements():
    """All that the tests import. pip judges markers by the system that it runs on, so these have none."""
    project = tomllib.loads(PINS[0].read_text())["project"]
    every = [
        *project["dependencies"],
        *(r for extra in project["optional-dependencies"].values() for r in extra),
    ]
    wanted = [r.partition(";")[0] for r in every if not r.startswith("tiebeam[") and "!= 'win32'" not in r]
    needed_on_windows, to_build = ["colorama", "pywin32"], ["hatchling", "editables"]
    return [*wanted, *needed_on_windows, *to_build]


def install_python():
    if not (WINDOWS_PYTHON / "python.exe").exists():
        if not shutil.which("micromamba"):
            sys.exit("Install micromamba first.")
        create = ["micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge"]
        run(*create, "--platform", "win-64", "-p", WINDOWS_PYTHON, f"python={VERSION}", "sqlite")
    # micromamba lays pip out as on Linux, in a lib that Windows cannot tell from Lib.
    shutil.rmtree(WINDOWS_PYTHON / "lib", ignore_errors=True)
    install(".[dev]", "the test tools")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile", "-c", PINS[1]]
    platform = ["--platform", "win_amd64", "--python-version", VERSION, "--only-binary", ":all:"]
    # The stamp in .venv outlives a deleted .scratch, so it must also depend on when this Python was made.
    created = HOME / "created"
    created.write_text(str((WINDOWS_PYTHON / "conda-meta").stat().st_mtime_ns))
    command = [*pip, *platform, "--target", SITE, "pip", *requirements()]
    ensure("the packages for Windows", [*PINS, created], command, HOME)
    # Only a pip on Windows makes tiebeam.exe.
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    if not (WINDOWS_PYTHON / "Scripts" / "tiebeam.exe").exists() and python(
        "-m", "pip", "install", *offline, "-e", "."
    ):
        sys.exit("Tiebeam could not be installed.")


def run_tests():
    launcher = [PYTHON, "-m", "tests.support.wine"]
    with subprocess.Popen(launcher, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as databases:
        os.environ["TEST_LINUX_LAUNCHER"] = databases.stdout.readline().decode().strip()
        # The tests' own files are UTF-8. The servers that they start keep Windows' default encoding.
        return python("-X", "utf8", "-m", "pytest", "-ra", "--timeout=480", *sys.argv[1:])


HOME.mkdir(parents=True, exist_ok=True)
os.environ.pop(
    "PYTHONDONTWRITEBYTECODE", None
)  # Each of the tests' many processes would compile everything anew.
os.environ |= {
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    # No offer to download .NET or a browser. Microsoft's C library, since Wine's lacks what NumPy needs.
    "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
    "OPENSSL_CONF": on_drive("/etc/ssl/openssl.cnf"),  # The package for Windows comes without one.
    # Otherwise libpq looks for a password file, and under Wine 8 each look prints an error amid a server's log.
    "PGPASSWORD": "unused",
    "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine 8 says that it has made one, and makes none.
    "WINEPATH": ";".join(on_drive(WINDOWS_PYTHON / folder) for folder in PROGRAMS),
}
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > LONGEST_TIMEOUT:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(LONGEST_TIMEOUT)
install_wine()
create_windows()
install_python()
sys.exit(run_tests())
