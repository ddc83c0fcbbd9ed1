"""Conversion of ONNX models, as PyTorch, Keras and skl2onnx export them, to expressions."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.support.errors import InputError, require_extra
from thalweg.support.types import Floats
from thalweg.surrogate.converters.onnx_ml_operators import ML_DOMAIN, ML_OPERATORS
from thalweg.surrogate.converters.onnx_operators import OPERATORS, convert_node
from thalweg.surrogate.converters.onnx_reference import evaluate_node, promote_to_float64
from thalweg.surrogate.converters.verification import verify_outputs
from thalweg.surrogate.limits import MAX_ONNX_BYTES

with require_extra("onnx"):
    import onnx
    from google.protobuf.message import DecodeError

_MODEL_NAME = "this ONNX model"
_STANDARD_DOMAINS = ("", "ai.onnx")
_TEST_RANGES = ((-2.0, 2.0), (0.0, 1.0), (0.0, 1000.0))
"""The file does not record the domain of its input, so the test points are drawn from each of these."""
_TEST_POINTS_PER_RANGE = 3
_INTEGER_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
_LABEL_OPERATORS = ("ArgMax", "LinearClassifier", "SVMClassifier")
"""Their first output is a predicted class."""


class _ConversionError(InputError):
    """An error whose message already names the node or model that cannot be converted."""


def load_onnx(path: Any) -> Any:
    """Return the `ModelProto` stored at `path`. Raise `InputError` if the file is too large or damaged."""
    if Path(path).stat().st_size > MAX_ONNX_BYTES:
        raise InputError(f"{path} is over {MAX_ONNX_BYTES:,} bytes, too large a network to embed.")
    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise InputError(f"{path} is not a complete ONNX model: {error}") from error


def _get_inputs(model: Any) -> list[Any]:
    constant_names = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in constant_names]


def get_input_names(model: Any) -> list[str]:
    """Return the names of the inputs of the `ModelProto` `model`, in order."""
    return [entry.name for entry in _get_inputs(model)]


def get_row_shape(model: Any) -> tuple[int, ...]:
    """Return the shape of the input of the `ModelProto` `model` without its batch axis, or () for several."""
    inputs = _get_inputs(model)
    return tuple(_get_shape(inputs[0])[1:]) if len(inputs) == 1 else ()


def _get_shape(value_info: Any) -> list[int]:
    return [axis.dim_value or 1 for axis in value_info.type.tensor_type.shape.dim]


def _remove_labels(model_graph: Any) -> tuple[list[Any], list[str]]:
    """Return the nodes and output names of `model_graph`, except those that depend on a predicted label."""
    nodes: list[Any] = []
    label_names: set[str] = set()
    for node in model_graph.node:
        if node.op_type == "ArgMax" or not label_names.isdisjoint(node.input):
            label_names.update(node.output)
            continue
        nodes.append(node)
        label_names.update(node.output[:1] if node.op_type in _LABEL_OPERATORS else ())
    output_names = [output.name for output in model_graph.output if output.name not in label_names]
    if not output_names:
        raise InputError("its outputs depend on a label, as from ArgMax. Export its scores or probabilities.")
    return nodes, output_names


def convert_onnx(model: Any, x: Expr) -> Expr:
    """Return the outputs of the `ModelProto` `model` for `x`, of shape (rows, inputs), in float64.

    The result has the shape (rows, outputs). Several inputs or outputs are concatenated in their order,
    and a classifier's label is omitted.
    """
    with _wrap_errors(_MODEL_NAME):
        interpreter = _GraphInterpreter(model, x.shape[1])
        return graph.stack([interpreter.convert_row(row) for row in x])


def verify_onnx(model: Any, input_count: int) -> None:
    """Raise `InputError` unless the conversion of `model` matches the reference evaluator at test points.

    `input_count` is the number of inputs in one row.
    """
    rng = np.random.default_rng(0)
    for low, high in _TEST_RANGES:
        with _wrap_errors(_MODEL_NAME):
            interpreter, row = _GraphInterpreter(model, input_count), graph.variable("row", input_count)
            evaluator = graph.Evaluator([interpreter.convert_row(row)])
            # The rows of a batch differ, so a model that couples them does not match.
            batches = rng.uniform(low, high, (_TEST_POINTS_PER_RANGE, interpreter.batch_size, input_count))
            batches = np.where(interpreter.is_integer_column, batches.round(), batches)
            actual = np.array([evaluator({row: batch[0]})[0] for batch in batches])
            expected = np.array([interpreter.evaluate_first_row(batch) for batch in batches], dtype=float)
        verify_outputs(actual, expected, _MODEL_NAME)


@contextmanager
def _wrap_errors(subject: str) -> Iterator[None]:
    """A damaged or unusual graph can raise any exception, in NumPy, in ONNX's evaluator or here."""
    try:
        yield
    except (_ConversionError, MemoryError):
        raise
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _ConversionError(f"Cannot embed {subject}: {reason}") from error


class _GraphInterpreter:
    """Runs a model's nodes in order: symbolically if an operand is an expression, else on arrays."""

    def __init__(self, model: Any, input_count: int) -> None:
        self._nodes, self._output_names = _remove_labels(model.graph)
        self._opsets = {
            "" if entry.domain in _STANDARD_DOMAINS else entry.domain: entry.version
            for entry in model.opset_import
        }
        self._constants: dict[str, Any] = {"": None}
        for tensor in model.graph.initializer:
            self._constants[tensor.name] = promote_to_float64(onnx.numpy_helper.to_array(tensor))
        inputs = _get_inputs(model)
        types = [entry.type.tensor_type.elem_type for entry in inputs]
        if onnx.TensorProto.STRING in types:
            name = inputs[types.index(onnx.TensorProto.STRING)].name
            raise InputError(
                f"its input {name!r} is text. Embed the original pipeline instead of its export."
            )
        self._input_shapes = {entry.name: _get_shape(entry) or [1, input_count] for entry in inputs}
        shapes = list(self._input_shapes.values())
        self._row_sizes = [math.prod(shape[1:] or shape) for shape in shapes]
        if sum(self._row_sizes) != input_count:
            raise InputError(f"it takes {sum(self._row_sizes)} inputs, but {input_count} were passed.")
        self.batch_size = shapes[0][0] if len(shapes[0]) > 1 else 1
        self.is_integer_column = np.repeat(np.isin(types, _INTEGER_TYPES), self._row_sizes)

    def convert_row(self, row: Expr) -> Expr:
        """An export often has a fixed batch size, so each row is converted alone, as a batch of copies."""
        outputs = self._run_nodes(graph.broadcast_to(row, (self.batch_size, len(row))))
        return graph.concatenate([graph.reshape(output, (self.batch_size, -1))[0] for output in outputs])

    def evaluate_first_row(self, batch: Floats) -> Floats:
        outputs = self._run_nodes(batch)
        return np.concatenate([np.reshape(output, (self.batch_size, -1))[0] for output in outputs])

    def _run_nodes(self, batch: Any) -> list[Any]:
        values, start = dict(self._constants), 0
        for (name, shape), size in zip(self._input_shapes.items(), self._row_sizes, strict=True):
            columns = batch[:, start : start + size].reshape(shape)
            is_integer_array = self.is_integer_column[start] and not isinstance(batch, Expr)
            values[name], start = columns.astype(np.int64) if is_integer_array else columns, start + size
        for node in self._nodes:
            outputs = self._run_node(node, [values[name] for name in node.input])
            values |= {name: output for name, output in zip(node.output, outputs, strict=False) if name}
        return [values[name] for name in self._output_names]

    def _run_node(self, node: Any, operands: list[Any]) -> list[Any]:
        label = f"the operator {node.op_type}" + (f" ({node.name!r})" if node.name else "")
        with _wrap_errors(f"{label} as it is used here"):
            if (node.domain, node.op_type) == (ML_DOMAIN, "ZipMap"):  # it only names the probabilities
                return operands
            if not any(isinstance(operand, Expr) for operand in operands):
                return evaluate_node(node, operands, self._opsets)
            domain = "" if node.domain in _STANDARD_DOMAINS else node.domain
            if node.op_type not in {"": OPERATORS, ML_DOMAIN: ML_OPERATORS}.get(domain, ()):
                raise _ConversionError(
                    f"Cannot embed {label}. Networks, linear models, SVR and trees are "
                    "supported; docs/embedding.md lists their operators."
                )
            outputs = convert_node(node, operands, self._opsets[domain])
            return outputs if isinstance(outputs, list) else [outputs]
