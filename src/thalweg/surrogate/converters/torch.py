"""Conversion of a `torch.nn.Module`, by recording the operators that one call of it runs.

Expressions are tracked per storage, not per tensor. Views and in-place operators then need no rules, and a
custom `forward` needs no source analysis.
"""

import copy
import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from thalweg import graph
from thalweg.graph import Expr
from thalweg.support.errors import InputError
from thalweg.support.types import Floats, Ints
from thalweg.surrogate.converters.torch_operators import FACTORY_OPERATORS, OPERATORS, SELECTION_OPERATORS
from thalweg.surrogate.converters.verification import verify_outputs

_TEST_RANGES = ((-2.0, 2.0), (0.0, 1.0))
_TEST_POINTS_PER_RANGE = 4


class _OperatorError(InputError):
    """The module runs an operator that cannot be converted."""


def convert_module(module: Any, x: Expr) -> tuple[Expr, bool]:
    """Return the outputs of `module` for `x`, of shape (rows, outputs), and whether `x` is a single row.

    `x` is one row if it has the rank that the first layer expects of one, and otherwise a batch. If the
    module rejects that shape, the other interpretation is used.
    """
    with torch.inference_mode(False):  # in that mode, layers are not decomposed into the recorded operators
        return _convert_copy(_copy_for_inference(module), x)


def _convert_copy(module: Any, x: Expr) -> tuple[Expr, bool]:
    name = f"this {type(module).__name__}"
    row_rank = next((weight.ndim - 1 for weight in module.parameters() if weight.ndim > 1), 1)
    prefers_single_row = x.ndim == row_rank
    errors = []
    for is_single_row in [True] if x.ndim <= 1 else [prefers_single_row, not prefers_single_row]:
        batch = x.reshape(1, *x.shape or (1,)) if is_single_row else x
        placeholder = graph.variable("batch", batch.shape)
        try:
            outputs = _trace_module(module, placeholder)
        except _OperatorError as error:
            raise InputError(f"Cannot embed {name}: {error}") from error
        except Exception as error:  # `forward` is the user's own code
            errors.append(error)
            continue
        _verify_module(module, placeholder, outputs, name)
        return graph.substitute_leaves([outputs], {placeholder: batch})[0], is_single_row
    raise InputError(f"Cannot embed {name}: it fails on `x` of the shape {x.shape}: {errors[0]}") from errors[
        0
    ]


def _copy_for_inference(module: Any) -> Any:
    """Return a copy of `module` in evaluation mode, on the CPU, in float32 or float64."""
    # `weight_norm` caches a tensor that has a gradient function, which `deepcopy` rejects.
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    memo = {id(value): value.detach().clone() for value in attributes if isinstance(value, torch.Tensor)}
    try:
        return copy.deepcopy(module, memo).to("cpu", _get_dtype(module)).eval()
    except (TypeError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot embed this {type(module).__name__}: copying it fails: {error}") from error


def _get_dtype(module: Any) -> Any:
    tensors = itertools.chain(module.parameters(), module.buffers())
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


def _run_module(module: Any, batch: Any) -> list[Any]:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return [leaf for leaf in tree_leaves(module(batch)) if isinstance(leaf, torch.Tensor)]


def _trace_module(module: Any, placeholder: Expr) -> Expr:
    batch, recorder = torch.full(placeholder.shape, 0.5, dtype=_get_dtype(module)), _OperatorRecorder()
    recorder.write_tensor(batch, placeholder)
    with recorder:
        outputs = _run_module(module, batch)
    if not outputs:
        raise _OperatorError("it returns no tensor.")
    return graph.concatenate([recorder.read_tensor(output).reshape(len(batch), -1) for output in outputs], 1)


def _verify_module(module: Any, placeholder: Expr, outputs: Expr, name: str) -> None:
    rng, evaluator, dtype = np.random.default_rng(0), graph.Evaluator([outputs]), _get_dtype(module)
    for low, high in _TEST_RANGES:
        actual, expected = [], []
        for batch in rng.uniform(low, high, (_TEST_POINTS_PER_RANGE, *placeholder.shape)):
            actual.append(evaluator({placeholder: batch})[0])
            tensors = _run_module(module, torch.tensor(batch, dtype=dtype))
            expected.append(np.hstack([_to_array(tensor).reshape(len(batch), -1) for tensor in tensors]))
        verify_outputs(np.vstack(actual), np.vstack(expected), name)


def _to_array(tensor: Any) -> Floats:
    return np.array(tensor.detach().to(torch.float64).numpy())


def _get_storage_key(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _get_storage_size(tensor: Any) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


def _compute_storage_offsets(tensor: Any) -> Ints:
    """Return the offset of each element of `tensor` in its storage, in row-major order."""
    grids = np.indices(tuple(tensor.shape), sparse=True)
    offsets = sum(grid * stride for grid, stride in zip(grids, tensor.stride(), strict=True))
    return np.ravel(offsets + tensor.storage_offset())


class _StorageContents(NamedTuple):
    tensor: Any
    """Keeps the storage allocated, so that its address is not reused."""
    values: Expr | None
    """None for an output that has no expression, such as the indices of a maximum."""
    offsets: Ints
    """The offset in the storage of each element of `values`."""


class _OperatorRecorder(TorchDispatchMode):
    """Runs each operator, and builds an expression for its output if that depends on the module's input."""

    def __init__(self) -> None:
        super().__init__()
        self._contents: dict[int, _StorageContents] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first operator imports the compiler, which takes seconds

    def read_tensor(self, tensor: Any) -> Any:
        """Return `tensor` as an expression if it depends on the module's input, and otherwise as an array."""
        if not self._is_tracked(tensor):
            return _to_array(tensor)
        _, values, stored_offsets = self._contents[_get_storage_key(tensor)]
        if values is None:
            raise _OperatorError("it uses a secondary output of an operator, such as the index of a maximum.")
        offsets = _compute_storage_offsets(tensor)
        if not np.array_equal(offsets, stored_offsets):
            indices = np.zeros(_get_storage_size(tensor), int)
            indices[stored_offsets] = np.arange(len(stored_offsets))
            values = graph.take(values.ravel(), indices[offsets], 0)
        return values.reshape(tuple(tensor.shape))

    def write_tensor(self, tensor: Any, values: Any) -> None:
        """Record that `tensor`, which may be a view of part of its storage, now holds `values`."""
        values = graph.broadcast_to(graph.as_expr(values), tuple(tensor.shape))
        offsets, size = _compute_storage_offsets(tensor), _get_storage_size(tensor)
        if len(offsets) < size:
            other_offsets = np.setdiff1d(np.arange(size), offsets)
            storage = self.read_tensor(tensor.as_strided((size,), (1,), 0))
            storage = storage if isinstance(storage, Expr) else np.nan_to_num(storage)  # from `torch.empty`
            values = graph.concatenate([values.ravel(), graph.take(storage, other_offsets, 0)])
            offsets = np.append(offsets, other_offsets)
        self._contents[_get_storage_key(tensor)] = _StorageContents(tensor, values, offsets)

    def _is_tracked(self, value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and bool(value.numel())
            and _get_storage_key(value) in self._contents
        )

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in name:
            raise _OperatorError(f"the operator {name} is random in evaluation mode.")
        is_constant = not any(map(self._is_tracked, tree_leaves((args, kwargs))))
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if is_constant or is_view or name in FACTORY_OPERATORS:
            return operator(*args, **kwargs)
        # An in-place operator overwrites its operand, so the arguments are read first.
        arguments, keywords = tree_map_only(torch.Tensor, self.read_tensor, (args, kwargs))
        result = operator(*args, **kwargs)
        outputs = tree_leaves(result)
        is_alias = all(self._is_tracked(out) or (torch.is_tensor(out) and not out.numel()) for out in outputs)
        if is_alias and not operator._schema.is_mutable:  # such as `_unsafe_view`
            return result
        if name in SELECTION_OPERATORS and not any(map(self._is_tracked, tree_leaves(args[1:]))):
            indices = torch.arange(args[0].numel(), dtype=torch.float64).reshape(args[0].shape)
            values = graph.take(
                arguments[0].ravel(), operator(indices, *args[1:], **kwargs).long().numpy(), 0
            )
        else:
            values = _convert_operator(name.removesuffix("_"), arguments, keywords)
        if not outputs[0].is_floating_point():
            raise _OperatorError(f"it converts a value that depends on its input to {outputs[0].dtype}.")
        self.write_tensor(outputs[0], values)
        for output in outputs[1:]:
            self._contents[_get_storage_key(output)] = _StorageContents(output, None, np.zeros(0, int))
        return result


def _convert_operator(name: str, arguments: Any, keywords: Any) -> Any:
    if name == "_local_scalar_dense":
        raise _OperatorError("it reads a value that depends on its input, with `item`, `float` or `if`.")
    if name not in OPERATORS:
        raise _OperatorError(
            f"the operator {name} is not supported. Dense and convolutional networks are; "
            "docs/embedding.md lists their layers and functions."
        )
    try:
        return OPERATORS[name](*arguments, **keywords)
    except (TypeError, ValueError) as error:
        raise _OperatorError(f"the operator {name} is not supported as it is used here: {error}") from error
