"""ONNX export of each kind of model, from its raw inputs to its predictions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg import __version__, graph
from thalweg.graph import ROWS
from thalweg.nn.predictor import Predictor
from thalweg.support.errors import require_extra
from thalweg.support.files import PathLike, write_atomically
from thalweg.table_io.column_names import make_unique_name
from thalweg.tables.export.operators import OnnxGraphBuilder, get_element_type
from thalweg.tables.model import TableModel, TableModelWrapper
from thalweg.tables.preprocessing.columns import UNKNOWN_CATEGORY, Column

with require_extra("onnx"):
    from onnx import helper

_OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8  # the oldest that has these operator sets
_NAME_PREFIX = "/thalweg/"
_INPUT_DESCRIPTIONS = {
    "number": "NaN is a missing value",
    "integer": "NaN is a missing value",
    "category": 'text; "" is a missing value',
    "date": "days since 1970-01-01 in UTC, with fractions; NaN is a missing value",
}


class _GraphInputs(NamedTuple):
    value_infos: list[Any]
    values_name: str  # of the one numeric tensor that the model reads
    reserved_names: Sequence[str]  # which no output may have


def _make_value_info(name: str, dtype: Any, shape: Sequence[int] = (), description: str = "") -> Any:
    return helper.make_tensor_value_info(name, get_element_type(dtype), ["rows", *shape], description)


def _add_column_encoder(builder: OnnxGraphBuilder, column: Column) -> str:
    name = column.name
    if column.categories:
        codes = builder.add_node(
            "LabelEncoder",
            name,
            domain="ai.onnx.ml",
            keys_strings=[*column.categories, ""],
            values_floats=[*map(float, range(len(column.categories))), math.nan],
            default_float=UNKNOWN_CATEGORY,
        )
        name = builder.add_cast(codes, np.float64)
    return builder.add_node("Unsqueeze", name, builder.add_constant([1]))


def _add_table_inputs(builder: OnnxGraphBuilder, model: TableModel) -> _GraphInputs:
    value_infos = [
        _make_value_info(c.name, object if c.categories else np.float64, (), _INPUT_DESCRIPTIONS[c.kind])
        for c in model.columns
    ]
    encoded = [_add_column_encoder(builder, column) for column in model.columns]
    return _GraphInputs(value_infos, builder.add_node("Concat", *encoded, axis=1), model.input_names)


def _add_named_inputs(
    builder: OnnxGraphBuilder, shapes: Mapping[str, Sequence[int]], dtype: Any
) -> _GraphInputs:
    value_infos = [_make_value_info(name, dtype, shape) for name, shape in shapes.items()]
    flattened = [builder.add_node("Flatten", name, axis=1) for name in shapes]
    return _GraphInputs(value_infos, builder.add_node("Concat", *flattened, axis=1), list(shapes))


def _add_outputs(
    builder: OnnxGraphBuilder, model: Predictor, x: graph.Expr, inputs: _GraphInputs
) -> list[Any]:
    """Add the graph of `model` at `x`, and return the value infos of the prediction and any probabilities."""
    signature, y = model.get_signature(), model.build_prediction_graph(x)
    y = y[:, 0] if signature.has_scalar_output else y
    y_name = builder.add_graph(y, x, inputs.values_name)
    prediction_name = make_unique_name("prediction", inputs.reserved_names)
    if signature.classes is None:
        builder.add_node("Identity", y_name, output=prediction_name)
        return [_make_value_info(prediction_name, y.dtype, y.shape[1:])]
    labels = np.array(signature.classes)
    labels = labels if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
    class_index = builder.add_node("ArgMax", y_name, axis=1, keepdims=0)
    builder.add_node(
        "Gather", builder.add_constant(labels, labels.dtype), class_index, output=prediction_name
    )
    probabilities = builder.add_node(
        "Identity", y_name, output=make_unique_name("probabilities", inputs.reserved_names)
    )
    return [
        _make_value_info(prediction_name, labels.dtype),
        _make_value_info(probabilities, y.dtype, y.shape[1:]),
    ]


def export_onnx(model: Predictor | TableModelWrapper, path: PathLike) -> dict[str, list[str]]:
    """Write any fitted `model` to the ONNX file `path`. Return the names of its "inputs" and "outputs"."""
    predictor = model.get_table_model() if isinstance(model, TableModelWrapper) else model
    signature, builder = predictor.get_signature(), OnnxGraphBuilder(_NAME_PREFIX)
    x = graph.variable("X", (ROWS, *signature.require_input_shape()), signature.dtype)
    if isinstance(predictor, TableModel):
        inputs = _add_table_inputs(builder, predictor)
    elif signature.named_shapes:
        inputs = _add_named_inputs(builder, signature.named_shapes, x.dtype)
    else:
        inputs = _GraphInputs([_make_value_info("X", x.dtype, x.shape[1:])], "X", ())
    outputs = _add_outputs(builder, predictor, x, inputs)
    domains = {node.domain for node in builder.nodes}
    proto = helper.make_model(
        helper.make_graph(builder.nodes, "thalweg", inputs.value_infos, outputs, builder.constants),
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)],
        ir_version=_IR_VERSION,
        producer_name="thalweg",
        producer_version=__version__,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(proto.SerializeToString())
    return {"inputs": [info.name for info in inputs.value_infos], "outputs": [info.name for info in outputs]}
