"""`embed`: a trained model as an ordinary expression."""

import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.expr import FLOAT64
from thalweg.graph.reductions import MATMUL
from thalweg.nn.embedding import require_constant_indices
from thalweg.nn.model import Model
from thalweg.support.errors import InputError
from thalweg.surrogate.converters.trees.conversion import TreeConverter, find_tree_library
from thalweg.surrogate.limits import MAX_MULTIPLICATIONS

if TYPE_CHECKING:
    from thalweg.tables.model import TableModel

# Each converter is imported on demand, because it imports its model's library.


@overload
def embed(model: Any, x: Any, return_std: Literal[False] = False) -> Expr: ...
@overload
def embed(model: Any, x: Any, return_std: Literal[True]) -> tuple[Expr, Expr]: ...
def embed(model: Any, x: Any, return_std: bool = False) -> Expr | tuple[Expr, Expr]:
    """Return the model's prediction at `x`, for use in an objective or a constraint.

    `model` is a Thalweg model, an ONNX model, or the path of a saved one; a `torch.nn.Module`; or a
    scikit-learn, LightGBM or XGBoost model, alone or in a pipeline (see docs/embedding.md). `x` has one
    entry for each input, each an expression or a number; a matrix gives one result for each row. A model that
    records its column names also takes a dict. The result is a scalar for a model with one output, and
    otherwise a vector; for a classifier, the probability of each class. With `return_std`, the result is a
    Gaussian process's mean and standard deviation.

    Another library's model is compared with its conversion at a few points. A mismatch raises `InputError`.

    >>> import thalweg as tw
    >>> from thalweg import nn
    >>> model = nn.Model(nn.Dense(1), [[[2.0], [-3.0]], [1.0]])
    >>> p = tw.Problem()
    >>> p.minimize(tw.embed(model, p.continuous("x", lower=0, upper=1, shape=2)))
    >>> p.solve().objective
    -2.0
    """
    if return_std:
        from thalweg.surrogate.converters.gaussian_process import build_deviation_estimator

        deviation_estimator = build_deviation_estimator(model)
        return embed(model, x), embed(deviation_estimator, x)
    if "pyomo.core" in sys.modules:
        from thalweg.minlp.pyomo_interface.embedding import embed_in_pyomo

        if (expression := embed_in_pyomo(lambda inputs: embed(model, inputs), x)) is not None:
            return expression  # type: ignore[no-any-return]
    if isinstance(model, str | os.PathLike):
        model = _load_model(model)
    if find_tree_library(model):
        return _embed_tree_model(model, x)
    if _is_foreign_instance(model, "onnx", "ModelProto"):
        return _embed_onnx(model, x)
    if _is_foreign_instance(model, "torch.nn", "Module"):
        return _embed_torch_module(model, x)
    if isinstance(model, Model):
        return _embed_network(model, x)
    if (table_model := _get_table_model(model)) is not None:
        return _embed_table_model(table_model, x)
    if _is_foreign_instance(model, "sklearn.base", "BaseEstimator"):
        return _embed_estimator(model, x)
    raise InputError(
        f"Cannot embed a {type(model).__name__}. Pass a Thalweg, scikit-learn, LightGBM or XGBoost model, "
        "a torch.nn.Module, or a model exported as ONNX."
    )


def _load_model(path: Any) -> Any:
    if Path(path).suffix.lower() == ".onnx":
        from thalweg.surrogate.converters.onnx import load_onnx

        return load_onnx(path)
    from thalweg.serialization.loading import load_model

    return load_model(path)


def _is_foreign_instance(model: Any, module_name: str, class_name: str) -> bool:
    """`isinstance` for another library's class, without importing it: an unloaded class has no instances."""
    return module_name in sys.modules and isinstance(model, getattr(sys.modules[module_name], class_name))


def _get_table_model(model: Any) -> "TableModel | None":
    """Return `model` if it is a table model, or the one inside it if it is a fitted table estimator."""
    from thalweg.tables.model import TableModel

    inner_model = getattr(model, "model_", model)
    return inner_model if isinstance(inner_model, TableModel) else None


def _embed_network(model: Model, x: Any) -> Expr:
    signature = model.get_signature()
    if signature.named_shapes and isinstance(x, Mapping):
        inputs, is_single_row = _parse_named_rows(x, signature.named_shapes)
    else:
        rows, is_single_row = _parse_rows(x, signature.input_shape)
        inputs = model.split_inputs(rows)
    outputs, index_checks = model.build_graph(inputs)
    require_constant_indices("x", index_checks)
    return _finalize_outputs(outputs, is_single_row)


def _parse_named_rows(x: Mapping[str, Any], row_shapes: Mapping[str, Any]) -> tuple[dict[str, Expr], bool]:
    """As `_parse_rows`, for a network with several inputs."""
    inputs = {name: graph.as_expr(value).astype(FLOAT64) for name, value in x.items()}
    is_single_row = all(value.shape == row_shapes.get(name) for name, value in inputs.items())
    if is_single_row:
        inputs = {name: graph.expand_dims(value, 0) for name, value in inputs.items()}
    actual = {name: value.shape[1:] for name, value in inputs.items()}
    if actual != row_shapes or len({value.shape[:1] for value in inputs.values()}) != 1:
        shapes = {name: graph.as_expr(value).shape for name, value in x.items()}
        raise InputError(
            f"The model takes inputs of the shapes {row_shapes}, or a row of each for each "
            f"prediction, not the shapes {shapes}."
        )
    return inputs, is_single_row


def _embed_onnx(model: Any, x: Any) -> Expr:
    from thalweg.surrogate.converters.onnx import convert_onnx, get_input_names, get_row_shape, verify_onnx

    if isinstance(x, Mapping) and len(names := get_input_names(model)) > 1:
        x = graph.concatenate([graph.as_expr(entry).ravel() for entry in _order_entries(x, names)])
    row_shape = get_row_shape(model)
    shape = () if isinstance(x, Mapping) else graph.as_expr(x).shape
    is_flat = len(row_shape) < 2 or (len(shape) <= 2 and math.prod(shape[-1:]) == math.prod(row_shape))
    rows, is_single_row = _parse_rows(x, None if is_flat else row_shape)
    rows = rows.reshape(len(rows), -1)
    outputs = _finalize_outputs(convert_onnx(model, rows), is_single_row)
    verify_onnx(model, rows.shape[1])
    return outputs


def _embed_torch_module(module: Any, x: Any) -> Expr:
    from thalweg.surrogate.converters.torch import convert_module

    return _finalize_outputs(*convert_module(module, _parse_array(x)))


def _embed_table_model(model: "TableModel", x: Any) -> Expr:
    from thalweg.surrogate.converters.table import convert_named_inputs, convert_positional_inputs

    if isinstance(x, Mapping):
        return _finalize_outputs(convert_named_inputs(model, x), is_single_row=True)
    rows, is_single_row = _parse_rows(x, None)
    return _finalize_outputs(convert_positional_inputs(model, rows), is_single_row)


def _embed_tree_model(model: Any, x: Any) -> Expr:
    converter = TreeConverter(model)
    if isinstance(x, Mapping):
        return _finalize_outputs(converter.convert(converter.order_inputs(x)), is_single_row=True)
    if _is_list_of_entries(x):
        return _finalize_outputs(converter.convert(list(x)), is_single_row=True)
    rows, is_single_row = _parse_rows(x, (converter.input_count,))
    return _finalize_outputs(converter.convert(rows), is_single_row)


def _embed_estimator(estimator: Any, x: Any) -> Expr:
    from thalweg.surrogate.converters.sklearn import convert_estimator
    from thalweg.surrogate.converters.sklearn_reference import verify_estimator
    from thalweg.surrogate.converters.sklearn_steps import EstimatorInputs

    inputs: EstimatorInputs
    feature_count = getattr(estimator, "n_features_in_", None)
    if isinstance(x, Mapping) and (names := list(getattr(estimator, "feature_names_in_", ()))):
        x = _order_entries(x, names)
    if _is_list_of_entries(x):
        if feature_count and len(x) != feature_count:
            raise InputError(f"The model takes {feature_count} inputs, but `x` has {len(x)}.")
        inputs, is_single_row, input_count = list(x), True, len(x)
    else:
        inputs, is_single_row = _parse_rows(x, (feature_count,) if feature_count else None)
        input_count = inputs.shape[1]
    outputs = _finalize_outputs(convert_estimator(estimator, inputs), is_single_row)
    verify_estimator(estimator, input_count)
    return outputs


def _is_list_of_entries(x: Any) -> bool:
    """Return True if `x` is one row as a list or a tuple, whose entries may then be labels."""
    return isinstance(x, list | tuple) and not any(
        isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) for entry in x
    )


def _order_entries(x: Mapping[Any, Any], names: list[str]) -> list[Any]:
    if set(names) != set(x):
        raise InputError(f"The model's inputs are {names}, but `x` has the keys {list(x)}.")
    return [x[name] for name in names]


def _parse_array(x: Any) -> Expr:
    if isinstance(x, Mapping):
        raise InputError("This model does not record its input names. Pass `x` as a list, in input order.")
    return graph.as_expr(x).astype(FLOAT64)


def _parse_rows(x: Any, row_shape: tuple[int, ...] | None) -> tuple[Expr, bool]:
    """Return `x` with a leading row axis, and whether it lacked one. `row_shape=None` means any vector."""
    inputs, row_rank = _parse_array(x), len(row_shape) if row_shape else 1
    is_single_row = inputs.ndim <= row_rank
    rows = graph.expand_dims(inputs if inputs.ndim else inputs.reshape(1), 0) if is_single_row else inputs
    if rows.ndim != 1 + row_rank or (row_shape and rows.shape[1:] != row_shape):
        expected = f"inputs of the shape {row_shape}" if row_shape else "a vector of inputs"
        raise InputError(
            f"The model takes {expected}, or a row of them for each prediction, not the shape {inputs.shape}."
        )
    return rows, is_single_row


def _finalize_outputs(outputs: Expr, is_single_row: bool) -> Expr:
    """Check the size limit, and drop the axis of a single output and that of a single row."""
    multiplication_count = sum(
        math.prod(size for size in (*expr.shape, expr.inputs[0].shape[-1]) if isinstance(size, int))
        for expr in graph.sort_topologically(graph.decompose_graph([outputs]))
        if expr.op is MATMUL
    )
    if multiplication_count > MAX_MULTIPLICATIONS:
        raise InputError(
            f"The model takes {multiplication_count:,} multiplications at these inputs, but the limit is "
            f"{MAX_MULTIPLICATIONS:,}. Use a smaller network, or fewer rows."
        )
    if outputs.shape[1:] == (1,):
        outputs = outputs[:, 0]
    return outputs[0] if is_single_row else outputs
