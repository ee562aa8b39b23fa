"""Bounds on size and work.

The sizes keep any one big-integer operation, which holds the GIL, to some milliseconds.
A budget, checked between operations, bounds their total.
"""

from importlib import import_module
from math import inf
from time import perf_counter, sleep, thread_time

from tiebeam.errors import ToolError, overloaded

from .errors import too_large

MAX_LENGTH = 300_000
MAX_DEPTH = 100
DEFAULT_DIGITS = 20
MAX_DIGITS = 1_000
MAX_EXACT_DIGITS = 12_000
MAX_EXACT_BITS = 39_864  # The same in bits. A longer rational is carried as an interval.
MAX_EXPONENT = 1_000_000  # Of ten, for any value.
MAX_PRECISION = 8_192  # Bits.
MAX_STATEMENTS = 200
MAX_CALL_DEPTH = 40
MAX_ITEMS = 100_000  # Of a list, or a range that is walked through.
MAX_HELD_BYTES = 32 << 20  # Of all the values that lists and symbols hold.
MAX_RESULT_LENGTH = 50_000  # Characters of a list, or of all steps.
MAX_DEGREE = 100  # Of a polynomial for which all roots are found.
MAX_PERIODS = 2_000  # Of irr and rate.
CPU_SECONDS = 0.7
WALL_SECONDS = 0.9
_TURN_SECONDS = 0.001

_loaded: set[str] = set()  # Unlike sys.modules, without those that another thread is still importing.


def too_many_digits(subject: str) -> ToolError:
    return too_large(f"{subject} has more than {MAX_EXACT_DIGITS} digits.")


class Costly(Exception):
    """The work does not belong on the event loop."""


class Budget:
    """The work that one evaluation may do. Create it on the thread that does the work."""

    def __init__(self, deadline: float = inf) -> None:
        self._deadline = deadline
        self._cpu_deadline = thread_time() + CPU_SECONDS
        self._turn_ends = min(deadline, perf_counter() + _TURN_SECONDS)

    def check(self, *, costly: bool = False) -> None:
        """Stop if the budget is spent. `costly` announces a step of more than a millisecond."""
        if perf_counter() < self._turn_ends:
            return
        if thread_time() > self._cpu_deadline:
            raise too_large("The expression needs too much work.", "Split it up, or ask for fewer digits.")
        if perf_counter() > self._deadline:
            raise overloaded("The calculator is busy.")
        sleep(0)  # Hands over the GIL, for which the event loop would wait 5 ms after each read or write.
        self._turn_ends = perf_counter() + _TURN_SECONDS

    def load(self, module: str) -> None:
        """Import a module without counting the time, which is long and is not the expression's fault."""
        if module not in _loaded:
            self.check(costly=True)
            cpu, wall = thread_time(), perf_counter()
            import_module(module)
            _loaded.add(module)
            self._cpu_deadline += thread_time() - cpu
            self._deadline += perf_counter() - wall


class InlineBudget(Budget):
    """The little that may be done on the event loop."""

    def __init__(self) -> None:
        self._turn_ends = perf_counter() + _TURN_SECONDS
        self._cpu_deadline = inf

    def check(self, *, costly: bool = False) -> None:
        if costly:
            raise Costly
        if perf_counter() > self._turn_ends:
            # Another thread or process may have used that time, so allow one more turn, measured in CPU time.
            self._cpu_deadline = min(self._cpu_deadline, thread_time() + _TURN_SECONDS)
            if thread_time() > self._cpu_deadline:
                raise Costly
