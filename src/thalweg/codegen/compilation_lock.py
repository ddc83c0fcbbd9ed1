"""The section in which the solver's code is compiled or loaded: one thread at a time, outside time limits."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

COMPILATION_HOOKS: list[Callable[[], AbstractContextManager[None]]] = []
"""Context managers that enclose each compilation. The solver adds one that stops its deadlines' clock."""

_lock = threading.Lock()

# A fork waits for the section to end. Otherwise the child would inherit Numba's and llvmlite's locks from a
# thread that it does not have.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def enter_compilation() -> Iterator[None]:
    """Hold the lock and enter COMPILATION_HOOKS. It is not reentrant."""
    with _lock, ExitStack() as stack:
        for hook in COMPILATION_HOOKS:
            stack.enter_context(hook())
        yield
