"""`@kernel` marks a function that Python calls as machine code.

Every plain function that a kernel calls is compiled into it, and so is also limited to scalar loops. The
object code is cached under a hash of all that code, including the code generated from the operation records.
Loading it takes milliseconds, whereas importing Numba and reading its own cache takes over half a second.
A kernel is loaded, and compiled if necessary, at its first call.

With THALWEG_INTERPRET=1, kernels run as ordinary Python: slowly, but with bounds checks and a debugger.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar, cast

from thalweg.codegen import target
from thalweg.codegen.compilation_lock import enter_compilation
from thalweg.codegen.numba_kernel.compilation import ENTRY_SYMBOL, compile_in_parallel, get_or_compile
from thalweg.codegen.numba_kernel.struct import Struct

F = TypeVar("F", bound=Callable[..., Any])

_INTERPRET = os.environ.get("THALWEG_INTERPRET") == "1"
_C_TYPES = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool, None: None}

_declared_kernels: list[FunctionType] = []
_loaded_kernels: dict[Callable[..., Any], Callable[..., Any]] = {}


def kernel(function: F) -> F:
    """Return a wrapper that calls `function` as machine code.

    Its parameters and result must be annotated as a `Struct` subclass, `int`, `float`, `bool` or None.
    """
    if _INTERPRET:
        return function
    _declared_kernels.append(cast(FunctionType, function))

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        if function not in _loaded_kernels:
            _load_functions([cast(FunctionType, function)])
        return _loaded_kernels[function](
            *[argument.address if isinstance(argument, Struct) else argument for argument in arguments]
        )

    return cast(F, call_kernel)


def load_kernels(*module_prefixes: str, check_interrupt: Callable[[], None] = lambda: None) -> None:
    """Load the imported kernels whose module's name starts with one of `module_prefixes`; by default all.

    Those that are not cached are compiled on several cores. `check_interrupt` may raise to abandon that.
    """
    functions = [
        function
        for function in _declared_kernels
        if function not in _loaded_kernels and function.__module__.startswith(module_prefixes or "")
    ]
    if functions:
        _load_functions(functions, check_interrupt)


def _load_functions(
    functions: Sequence[FunctionType], check_interrupt: Callable[[], None] = lambda: None
) -> None:
    with enter_compilation():
        # Another thread may have loaded some in the meantime.
        functions = [function for function in functions if function not in _loaded_kernels]
        if len(functions) > 1:
            compile_in_parallel(functions, check_interrupt)
        for function in functions:
            check_interrupt()
            *argument_types, return_type = (
                _C_TYPES.get(annotation, ctypes.c_void_p) for annotation in function.__annotations__.values()
            )
            prototype = ctypes.CFUNCTYPE(return_type, *cast(list[Any], argument_types))
            (address,) = target.load_object_code(get_or_compile(function), ENTRY_SYMBOL)
            _loaded_kernels[function] = prototype(address)
