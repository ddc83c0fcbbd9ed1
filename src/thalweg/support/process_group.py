"""A group of forked processes that exchange messages. Each starts with a copy of the caller's state."""

import ctypes
import gc
import itertools
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from thalweg.support.errors import ThalwegError

CAN_FORK = (
    sys.platform == "linux"
)  # Windows has no fork, and the system libraries of macOS do not survive one
_PR_SET_PDEATHSIG = 1
_IO_PACKAGES = sys.stdlib_module_names | {"ipykernel", "zmq"}  # a Jupyter kernel's threads wait in these
_TASK_RUNNER_MODULES = "threading", "concurrent.futures.thread"  # their `run` may call native code directly


def has_busy_threads() -> bool:
    """Return whether another Python thread may be computing, rather than waiting for a lock or for I/O.

    A fork during another thread's multi-threaded OpenBLAS call deadlocks.
    """
    for thread_id, frame in sys._current_frames().items():
        module_name = frame.f_globals.get("__name__", "")
        if thread_id != threading.get_ident() and (
            module_name.partition(".")[0] not in _IO_PACKAGES
            or (module_name in _TASK_RUNNER_MODULES and frame.f_code.co_name == "run")
        ):
            return True
    return False


def _block_sigpipe() -> None:
    """Keep a write to an exited peer from ending a program that has restored SIGPIPE's default action."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})


class WorkerDiedError(ThalwegError):
    """A process of the group has exited without sending the expected message."""


class ProcessGroup:
    """The view of the process `rank`. The caller of `fork_process_group` has rank 0."""

    def __init__(self, rank: int, pipes: dict[tuple[int, int], Connection]) -> None:
        self.rank = rank
        self._connections = {peer: end for (owner, peer), end in pipes.items() if owner == rank}
        # A peer's exit shows as the end of its pipe only if no other process holds that end.
        for (owner, _), end in pipes.items():
            if owner != rank:
                end.close()
        self.peers = sorted(self._connections)
        # A thread for each peer does the writing, so that two full pipes cannot block each other.
        self._senders = {peer: ThreadPoolExecutor(1, initializer=_block_sigpipe) for peer in self.peers}

    def send(self, peer: int, message: Any) -> None:
        """Queue `message` for `peer`, without blocking. If it is an exception, `receive` raises it."""
        self._senders[peer].submit(self._connections[peer].send_bytes, pickle.dumps(message))

    def wait_for_message(self, peer: int, timeout_seconds: float) -> bool:
        """Return whether `receive` would return at once, waiting at most `timeout_seconds` for that."""
        return self._connections[peer].poll(timeout_seconds)

    def receive(self, peer: int) -> Any:
        """Return the next message from `peer`."""
        try:
            message = self._connections[peer].recv()
        except (EOFError, OSError) as error:
            raise WorkerDiedError(
                "A worker process died, perhaps for lack of memory. Try fewer threads."
            ) from error
        if isinstance(message, Exception):
            raise message
        return message

    def close(self) -> None:
        """Close the pipes, once the queued messages are written or their receivers have exited."""
        for peer in self.peers:
            self._senders[peer].shutdown()
            self._connections[peer].close()


def _run_child(
    rank: int, pipes: dict[tuple[int, int], Connection], run: Callable[[ProcessGroup], None]
) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))  # if the parent is killed
        gc.freeze()  # the finalizers of the parent's garbage must not run twice
        group = ProcessGroup(rank, pipes)
        try:
            run(group)
        except Exception as error:
            for peer in group.peers:
                group.send(peer, error)
        group.close()
    finally:
        os._exit(0)  # without the parent's exit handlers and output buffers


@contextmanager
def fork_process_group(size: int, run_child: Callable[[ProcessGroup], None]) -> Iterator[ProcessGroup | None]:
    """Call `run_child` in `size` - 1 forked processes, which are killed when the block ends.

    Yield the caller's view of the group, or None if the system refuses the processes or pipes.
    """
    pipes: dict[tuple[int, int], Connection] = {}
    process_ids, group = [], None
    try:
        with suppress(OSError), warnings.catch_warnings():
            # Python and JAX warn of any fork beside other threads. See `has_busy_threads`.
            warnings.filterwarnings("ignore", message=r".*fork\(\)")
            for first, second in itertools.combinations(range(size), 2):
                pipes[first, second], pipes[second, first] = Pipe()
            for rank in range(1, size):
                process_ids.append(os.fork() or _run_child(rank, pipes, run_child))
            group = ProcessGroup(0, pipes)
        yield group
    finally:
        for process_id in process_ids:
            with suppress(ProcessLookupError, ChildProcessError):  # if the program ignores SIGCHLD
                os.kill(process_id, signal.SIGKILL)
                os.waitpid(process_id, 0)
        if group:
            group.close()
        for end in pipes.values():
            end.close()
