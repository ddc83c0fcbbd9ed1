"""The functions that a kernel reaches, and the cache key that covers them."""

from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from thalweg.codegen.numba_kernel.struct import Struct


def compute_cache_key(function: FunctionType) -> str:
    """Return a text that changes whenever the object code of the kernel `function` may change."""
    return _read_builder_source() + "".join(
        _inspect_function(callee)[0] for callee in collect_reachable_functions(function)
    )


def collect_reachable_functions(function: FunctionType) -> list[FunctionType]:
    """Return `function` and all functions that it calls, directly or indirectly."""
    reachable = [function]
    for caller in reachable:
        reachable += [callee for callee in _inspect_function(caller)[1] if callee not in reachable]
    return reachable


@cache
def _inspect_function(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """Return the cache key of the body of `function`, and the functions that it calls directly."""
    body = getattr(function, "__wrapped__", function)
    code: CodeType = body.__code__
    key_parts: list[Any] = [code.co_code, code.co_names, code.co_consts]
    key_parts += [_describe_layout(annotation) for annotation in body.__annotations__.values()]
    referenced = [body.__globals__.get(name) for name in code.co_names]
    modules = [value for value in referenced if isinstance(value, ModuleType)]
    referenced += [
        vars(module).get(name)
        for module in modules
        if module.__name__.startswith("thalweg")
        for name in code.co_names
    ]
    key_parts += [value for value in referenced if isinstance(value, int | float)]
    return repr(key_parts), [value for value in referenced if isinstance(value, FunctionType)]


@cache
def _describe_layout(annotation: Any) -> str:
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return repr([(name, _describe_layout(field)) for name, field in annotation.fields.items()])
    return repr(annotation)


@cache
def _read_builder_source() -> str:
    return Path(__file__).with_name("build.py").read_text(encoding="utf-8")
