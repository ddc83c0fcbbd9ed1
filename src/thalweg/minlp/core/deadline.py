"""The time limit and Ctrl-C. Both stop a search only at its next check, so its state stays consistent."""

import math
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from thalweg.codegen.compilation_lock import COMPILATION_HOOKS
from thalweg.minlp.core.result import SolveLimit

T = TypeVar("T")


class _PausableClock:
    """Wall time, less the time spent on compiling and loading kernels, which no time limit includes."""

    def __init__(self) -> None:
        # One tuple, so that other threads read a consistent pair: the offset, and the reading while paused.
        self._state: tuple[float, float | None] = 0.0, None

    def read_seconds(self) -> float:
        offset, paused_reading = self._state
        return time.perf_counter() - offset if paused_reading is None else paused_reading

    @contextmanager
    def pause(self) -> Iterator[None]:
        reading = self.read_seconds()
        self._state = 0.0, reading
        try:
            yield
        finally:
            self._state = time.perf_counter() - reading, None


_clock = _PausableClock()
COMPILATION_HOOKS.append(_clock.pause)


class LimitReached(Exception):
    """Unwinds a search that has reached `limit`."""

    def __init__(self, limit: SolveLimit = SolveLimit.TIME) -> None:
        self.limit = limit


class Deadline:
    """Expires `seconds` after its creation, or when it is interrupted."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._start_time = _clock.read_seconds()
        self._expiry_time = self._start_time + seconds
        self.is_interrupted = False
        self._limit = SolveLimit.TIME

    @property
    def elapsed_seconds(self) -> float:
        return _clock.read_seconds() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return self._expiry_time - _clock.read_seconds()

    @property
    def is_expired(self) -> bool:
        return self.is_interrupted or _clock.read_seconds() >= self._expiry_time

    def reserve_seconds(self, seconds: float) -> None:
        """Expire `seconds` earlier, to leave time for work that must follow."""
        self._expiry_time -= seconds

    def check(self) -> None:
        """Raise `LimitReached` if the deadline has expired."""
        if self.is_interrupted or _clock.read_seconds() >= self._expiry_time:
            raise LimitReached(SolveLimit.INTERRUPT if self.is_interrupted else self._limit)

    def stop(self, limit: SolveLimit) -> None:
        """Expire now, and raise `LimitReached` for `limit`, as every later `check` does."""
        self._limit, self._expiry_time = limit, -math.inf
        raise LimitReached(limit)

    def check_each(self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, calling `check` before each one."""
        for item in items:
            self.check()
            yield item

    @contextmanager
    def handle_interrupts(self) -> Iterator[None]:
        """Within the block, a first Ctrl-C expires the deadline; a second raises `KeyboardInterrupt`."""
        previous_handler = signal.getsignal(signal.SIGINT)
        if (
            threading.current_thread() is not threading.main_thread()
            or previous_handler is not signal.default_int_handler
        ):
            yield
            return

        def handle_sigint(*_: object) -> None:
            self.is_interrupted = True
            signal.signal(signal.SIGINT, previous_handler)

        signal.signal(signal.SIGINT, handle_sigint)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)
