import sys

import pytest

from tests.support.processes import MODERN, HttpClient

SOURCE = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from tiebeam import Server

server = Server("pool")

@dataclass
class Square:
    value: int

def square(n):
    print("This must not reach the protocol.", flush=True)
    return Square(n * n)

@server.tool
def in_pool(method: str) -> Square:
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(square, 7).result()
"""


OTHER_METHOD = "spawn" if sys.platform == "win32" else "forkserver"


@pytest.mark.parametrize(("name", "method"), [("my-pool.py", "spawn"), ("email.py", OTHER_METHOD)])
def test_a_pools_processes_can_import_the_served_file(stdio, tmp_path, name, method):
    (tmp_path / name).write_text(SOURCE)
    server = stdio(tmp_path / name)
    assert server.call("in_pool", method=method)["result"]["structuredContent"] == {"value": 49}
    assert server.finish() == []


def test_a_worker_can_have_a_pool(serve, tmp_path):
    (tmp_path / "pool.py").write_text(SOURCE)
    client = HttpClient(serve(tmp_path / "pool.py", "--workers", "2").url, MODERN)
    assert client.call("in_pool", method="spawn")["result"]["structuredContent"] == {"value": 49}
