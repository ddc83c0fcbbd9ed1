"""One interface for running independent tasks: serially, on threads, on processes or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from typing import TypeVar

from thalweg.support.errors import InputError, ThalwegError, require_extra

T = TypeVar("T")
R = TypeVar("R")

_MAX_PENDING_TASKS = 256
_CONNECT_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.1


def count_available_cores() -> int:
    """Return the number of cores that this process may use, at most OMP_NUM_THREADS."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    thread_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(core_count, (int(thread_limit) if thread_limit.isdecimal() else 0) or core_count)


def wait_for_result(future: Future[R]) -> R:
    """Return `future.result()`. On Windows, Ctrl-C does not interrupt a wait, so each wait has a timeout."""
    while not future.done():
        wait([future], _POLL_SECONDS)
    return future.result()


def map_tasks(
    function: Callable[[T], R],
    tasks: Iterable[T],
    executor: Executor | None,
    max_pending: int = _MAX_PENDING_TASKS,
) -> Iterator[R]:
    """Yield `function(task)` for each of `tasks`, in order, on `executor` if it is not None.

    At most `max_pending` tasks are submitted at a time, which bounds memory. Closing the iterator early
    cancels the tasks that have not started.
    """
    if executor is None:
        yield from map(function, tasks)
        return
    pending: deque[Future[R]] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(function, task))
            while pending and (len(pending) >= max_pending or pending[0].done()):
                yield wait_for_result(pending.popleft())
        while pending:
            yield wait_for_result(pending.popleft())
    except BrokenExecutor as error:
        raise ThalwegError("A worker process died, perhaps for lack of memory. Try fewer jobs.") from error
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[Executor]:
    """Yield a pool of `worker_count` spawned processes, which divide this machine's cores among them."""
    from thalweg.support.process_pool import ProcessPool

    pool = ProcessPool(worker_count, threads_per_worker=max(count_available_cores() // worker_count, 1))
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def open_cluster(address: str) -> Iterator[Executor]:
    """Yield an executor for the Dask scheduler at `address`, which reruns a task if its worker dies."""
    with require_extra("cluster"):
        from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address}. Start one with `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"The scheduler has no workers. Start one with `dask worker {address}`."
            ) from error
        yield client.get_executor(pure=False)
