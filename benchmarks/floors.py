"""Every race that has a floor, one after another. Exits with 1 if any of them does.

Run it with the development environment's Python. Its arguments go to run.py, such as --json FILE.
"""

import subprocess
import sys
from pathlib import Path

RACES = [
    ["run.py", "--rows", "design,features", *sys.argv[1:]],
    ["sql.py", "--rows", "floors"],
    ["gateway.py"],
    ["team.py"],
    ["dependencies.py"],
    ["auth.py"],
]


def holds(script: str, *arguments: str) -> bool:
    print(f"\n## {script}\n", flush=True)
    return subprocess.call([sys.executable, Path(__file__).with_name(script), *arguments]) == 0


if __name__ == "__main__":
    missed = [race[0] for race in RACES if not holds(*race)]
    print(f"\nMissed or failed: {', '.join(missed)}" if missed else "\nEvery floor holds.")
    sys.exit(bool(missed))
