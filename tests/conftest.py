import contextlib
import itertools
import os
import sys

import pytest

from tests.support.processes import HANDSHAKE, MODERN, SERVERS, TIEBEAM, HttpServer, StdioServer
from tests.support.raw import Connection
from tests.support.state import postgres_server, state  # noqa: F401
from tests.support.windows import skip_what_cannot_run, stretch_timeouts


def pytest_collection_modifyitems(items):
    skip_what_cannot_run(items)
    stretch_timeouts(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI on Linux everything is installed, so a skip hides a fault."""
    report = yield
    if report.skipped and os.environ.get("CI") and sys.platform != "win32":
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    """No test sees the developer's settings or state. The servers of one test share theirs."""
    for name in [name for name in os.environ if name.startswith("TIEBEAM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TIEBEAM_STATE", str(tmp_path / "state.db"))
    # On Windows, platformdirs asks the system for the profile, whatever HOME and the XDG variables say.
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "AppData"))


@pytest.fixture(params=[MODERN, HANDSHAKE])
def era(request):
    return request.param


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
async def connect():
    """Open a raw connection to a port."""
    with contextlib.ExitStack() as stack:
        yield lambda port: stack.enter_context(contextlib.closing(Connection(port)))


@pytest.fixture
def stdio(tmp_path, cleanup):
    """Start `tiebeam serve` on pipes."""
    numbers = itertools.count()

    def start(target=SERVERS / "workshop.py", *flags, command=None, logs=True, **options):
        log = tmp_path / f"stdio-{next(numbers)}.log" if logs else None
        command = command or [*TIEBEAM, "serve", *([target] if target else []), *flags]
        return cleanup.enter_context(contextlib.closing(StdioServer(command, log, **options)))

    return start


@pytest.fixture
def serve(tmp_path, cleanup):
    """Start `tiebeam serve --http` on a free port."""
    numbers = itertools.count()

    def start(target=SERVERS / "workshop.py", *flags, **options):
        server = HttpServer(target, *flags, log=tmp_path / f"http-{next(numbers)}.log", **options)
        return cleanup.enter_context(contextlib.closing(server))

    return start
