"""Batched training of several networks of one structure, which a GPU needs for full utilisation.

Each member is an ordinary training loop on its own thread. Their `run_batches` calls synchronise here and run
as one launch.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from thalweg.engines.xla.compiler import Arrays, XlaFunctions, call_with_float64
from thalweg.support.executors import wait_for_result

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")


class ScanRequest(NamedTuple):
    functions: XlaFunctions
    state: Arrays
    fixed: Arrays
    data: Arrays
    batches: Any

    def run_unbatched(self) -> Arrays:
        return list(call_with_float64(self.functions.scan, *self[1:]))

    def get_batch_key(self) -> Hashable:
        """Return a key that is equal for requests that can be batched: same functions, table and batch
        shape."""
        return self.functions, id(self.data[0]), self.batches.shape


class LockstepGroup:
    def __init__(self, member_count: int) -> None:
        self._member_count = member_count
        self._lock = threading.Lock()
        self._pending: dict[int, tuple[ScanRequest, Future[Arrays]]] = {}
        self._batch_widths: dict[Hashable, int] = {}
        self.device_arrays: dict[int, tuple[Any, Any]] = {}  # by the id of the host array

    def scan(self, member: int, request: ScanRequest) -> Arrays:
        """Submit `member`'s `request`, wait until all members have submitted theirs, and return its new
        state."""
        future: Future[Arrays] = Future()
        with self._lock:
            self._pending[member] = request, future
            self._run_if_all_pending()
        return future.result()

    def remove_member(self) -> None:
        """Remove one member, so that the others no longer wait for it."""
        with self._lock:
            self._member_count -= 1
            self._run_if_all_pending()

    def _run_if_all_pending(self) -> None:
        if len(self._pending) < self._member_count:
            return
        groups = defaultdict(list)
        for member in sorted(self._pending):
            request, future = self._pending.pop(member)
            groups[request.get_batch_key()].append((request, future))
        for batch_key, group in groups.items():
            try:
                states = self._run_group(batch_key, [request for request, _ in group])
                for (_, future), state in zip(group, states, strict=False):
                    future.set_result(state)
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)

    def _run_group(self, batch_key: Hashable, requests: list[ScanRequest]) -> list[Arrays]:
        # After a member finishes, pad with duplicate requests, since a different width would recompile.
        width = self._batch_widths[batch_key] = max(len(requests), self._batch_widths.get(batch_key, 0))
        if width == 1:
            return [requests[0].run_unbatched()]
        members = [(s.state, s.fixed, s.data[1:], s.batches) for s in (requests * width)[:width]]
        return list(call_with_float64(requests[0].functions.batched_scan, members, requests[0].data[:1]))


lockstep_membership: ContextVar[tuple[LockstepGroup, int] | None] = ContextVar("lockstep", default=None)


def run_batched(
    function: Callable[[TaskT], ResultT], tasks: Sequence[TaskT], cancel: Callable[[], None]
) -> list[ResultT]:
    """Return `function(task)` for each of `tasks`, run concurrently with their XLA scans batched.

    `cancel` is called on exit and must make the calls that are still running return promptly.
    """
    group = LockstepGroup(len(tasks))

    def run_member(member: int) -> ResultT:
        lockstep_membership.set((group, member))
        try:
            return function(tasks[member])
        finally:
            lockstep_membership.set(None)
            group.remove_member()

    with ThreadPoolExecutor(len(tasks)) as executor:
        try:
            futures = [executor.submit(run_member, member) for member in range(len(tasks))]
            return list(map(wait_for_result, futures))
        finally:
            cancel()
