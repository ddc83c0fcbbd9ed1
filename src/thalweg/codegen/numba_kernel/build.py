"""Compilation of a kernel to object code that depends only on the C maths library.

Numba only translates each function to LLVM IR, once per process and argument types. Its own back end would
optimise and emit every function together with all of its callees, so a leaf would be compiled once for each
function above it. Here the IR is linked, optimised and emitted once per kernel.

This file's text is part of every kernel's cache key, so any edit recompiles all kernels.
"""

import importlib
import inspect
from collections.abc import Sequence
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate

from thalweg.codegen.numba_kernel.struct import ARRAY_DTYPES, Struct

_numba: Any = numba
_extending: Any = importlib.import_module("numba.extending")
_compiler: Any = importlib.import_module("numba.core.compiler")
_templates: Any = importlib.import_module("numba.core.typing.templates")
_cpu_target: Any = importlib.import_module("numba.core.registry").cpu_target
_compiler_lock: Any = importlib.import_module("numba.core.compiler_lock").global_compiler_lock

_UNUSED_PASSES = {
    "WithLifting",
    "InlineClosureLikes",
    "RewriteSemanticConstants",
    "MakeFunctionToJitFunction",
    "InlineInlinables",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "NopythonRewrites",
}


class StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__name__}")


_extending.register_model(StructType)(_extending.models.OpaqueModel)


def _to_numba_type(annotation: Any) -> Any:
    if annotation in ARRAY_DTYPES:
        return _numba.types.CPointer(_numba.from_dtype(ARRAY_DTYPES[annotation]))
    scalar_types = {int: types.int64, float: types.float64, bool: types.boolean, None: types.void}
    return scalar_types[annotation] if annotation in scalar_types else StructType(annotation)


@_extending.infer_getattr
class _StructAttributeTemplate(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:  # type: ignore[override]
        return _to_numba_type(owner.struct.fields[name])


def _emit_field_pointer(context: Any, builder: Any, owner: StructType, address: Any, name: str) -> Any:
    offset = 8 * list(owner.struct.fields).index(name)
    field = context.get_value_type(_to_numba_type(owner.struct.fields[name]))
    return builder.bitcast(builder.gep(address, [ir.Constant(ir.IntType(64), offset)]), field.as_pointer())


def _lower_getattr(context: Any, builder: Any, owner: StructType, address: Any, name: str) -> Any:
    value = builder.load(_emit_field_pointer(context, builder, owner, address, name))
    if owner.struct.fields[name] not in (int, float):  # kernels never reassign a pointer field
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _lower_setattr(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (owner, value_type), (address, value) = signature.args, arguments
    value = context.cast(builder, value, value_type, _to_numba_type(owner.struct.fields[name]))
    builder.store(value, _emit_field_pointer(context, builder, owner, address, name))


_extending.lower_getattr_generic(StructType)(_lower_getattr)
_extending.lower_setattr_generic(StructType)(_lower_setattr)


class _ScalarPipeline(CompilerBase):
    """Numba's pipeline without the passes for arrays, closures, literals and `with`, which kernels lack."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = _compiler.Compiler.define_pipelines(self)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].__name__ not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class _IrLibrary(JITCodeLibrary):
    """The IR of one function. It records the libraries of its callees, but links and emits nothing."""

    _final_module: Any
    _linking_libraries: list[Any]

    def add_llvm_module(self, ll_module: Any) -> None:
        self._final_module.link_in(ll_module)

    def finalize(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # shrinks the IR severalfold, before each kernel copies it
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, _create_pass_builder(self.codegen._tm, 0))
        self._finalized = True

    def link_dependencies(self) -> Any:
        """Return a new module that defines this function and every function that it reaches."""
        libraries: list[Any] = [self]
        for library in libraries:
            if isinstance(library, _IrLibrary):  # Numba's own libraries already contain their callees
                libraries += [
                    callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries
                ]
        module = self._final_module.clone()
        for library in libraries[1:]:
            is_own = isinstance(library, _IrLibrary)
            module.link_in(library._final_module if is_own else library._get_module_for_linking(), True)
        return module


def _create_pass_builder(machine: Any, speed_level: int) -> Any:
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level))


def _remove_exception_paths(module: Any, machine: Any) -> None:
    """Propagate the functions' status codes. Where nothing raises, the calls into Python become dead code."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, _create_pass_builder(machine, 0))


@cache
def _translate_function(function: FunctionType, argument_types: tuple[Any, ...], return_type: Any) -> Any:
    """Return Numba's `CompileResult`. A `return_type` other than None adds an entry point for C callers."""
    flags = _compiler.Flags()
    # Without reference counting and exceptions, the code does not call Numba's runtime.
    flags.nrt, flags.error_model = False, "numpy"
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = return_type is None
    context = _cpu_target.target_context
    body = getattr(function, "__wrapped__", function)
    library = _IrLibrary(context.codegen(), body.__name__)  # type: ignore[no-untyped-call]
    with _compiler_lock:
        pipeline: Any = _ScalarPipeline(  # type: ignore[no-untyped-call]
            _cpu_target.typing_context, context, library, argument_types, return_type, flags, {}
        )
        return pipeline.compile_extra(body)


@cache
def _make_callable_from_kernels(function: FunctionType) -> None:
    python_signature = inspect.signature(function)

    class CallTemplate(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            argument_types = _templates.fold_arguments(
                python_signature,
                arguments,
                keywords,
                lambda index, parameter, argument_type: _numba.types.unliteral(argument_type),
                lambda index, parameter, default: _numba.types.Omitted(default),
                None,
            )
            signature = _translate_function(function, argument_types, None).signature
            return signature.replace(pysig=python_signature)

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = _translate_function(function, signature.args, None)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    _templates.infer_global(function, _numba.types.Function(CallTemplate))
    _extending.lower_builtin(function, _numba.types.VarArg(types.Any))(lower_call)


def compile_object_code(
    function: FunctionType, callees: Sequence[FunctionType], symbol: str, machine: Any
) -> bytes:
    """Return an object file for the LLVM target `machine` that exports `function` as `symbol`, with the C
    calling convention. `callees` are the functions that it calls, directly or indirectly."""
    for callee in callees:
        _make_callable_from_kernels(callee)
    *argument_types, return_type = map(_to_numba_type, function.__annotations__.values())
    translated = _translate_function(function, tuple(argument_types), return_type)
    with _compiler_lock:  # the modules live in LLVM's global context, which the program's own Numba code uses
        module = translated.library.link_dependencies()
        for value in (*module.functions, *module.global_variables):
            if value.name == translated.fndesc.llvm_cfunc_wrapper_name:
                value.name = symbol
            elif not value.is_declaration:
                value.linkage = "internal"
        _remove_exception_paths(module, machine)
        pass_builder = _create_pass_builder(machine, 3)
        pass_builder.getModulePassManager().run(module, pass_builder)
        _remove_exception_paths(module, machine)
        runtime_symbols = [
            declaration.name
            for declaration in module.functions
            if declaration.name.startswith(("numba_", "NRT_", "Py"))
        ]
        if runtime_symbols:
            raise TypeError(
                f"The kernel {function.__name__} needs Numba's runtime: {', '.join(runtime_symbols)}"
            )
        return bytes(machine.emit_object(module))
