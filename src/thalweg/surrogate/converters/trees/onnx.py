"""Reader of an ONNX model that consists of one TreeEnsembleRegressor or TreeEnsembleClassifier."""

from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph.tree_ensemble import LEAF, TreeEnsemble
from thalweg.nn.predictor import expand_binary_probabilities
from thalweg.support.errors import InputError, require_extra
from thalweg.support.types import Floats
from thalweg.surrogate.converters.trees.model import Link, TreeModel, convert_thresholds

with require_extra("onnx"):
    import onnx
    from onnx.reference import ReferenceEvaluator

TREE_OPERATORS = ("TreeEnsembleRegressor", "TreeEnsembleClassifier")
_OUTPUT_OPERATORS = ("Identity", "Cast", "ZipMap")
"""Exporters append these to name or convert the outputs."""
_INPUT_DTYPES = {onnx.TensorProto.FLOAT: np.float32, onnx.TensorProto.DOUBLE: np.float64}
_LINKS: dict[bytes, Link] = {
    b"NONE": lambda scores: scores,
    b"LOGISTIC": graph.sigmoid,
    b"SOFTMAX": graph.softmax,
}


def read_model(model: Any) -> TreeModel:
    """Return the tree model of the `ModelProto` `model`. A classifier's outputs are its class scores."""
    node, tensor_type = _find_tree_node(model), model.graph.input[0].type.tensor_type
    if tensor_type.elem_type not in _INPUT_DTYPES or len(tensor_type.shape.dim) != 2:
        raise InputError("Cannot embed this ONNX tree model: its input must be a matrix of float or double.")
    dtype, is_classifier = _INPUT_DTYPES[tensor_type.elem_type], node.op_type == "TreeEnsembleClassifier"
    try:
        attributes = _read_attributes(node)
        ensemble = _read_ensemble(attributes, is_classifier, tensor_type.shape.dim[1].dim_value, dtype)
        offset = np.broadcast_to(
            attributes.get("base_values", [0.0])[-ensemble.output_count :], ensemble.output_count
        )
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"Cannot embed the operator {node.op_type} as it is used here: {error}") from error
    link = _LINKS[attributes["post_transform"]]

    def predict(rows: Floats) -> Any:
        outputs: Any = ReferenceEvaluator(node).run(None, {node.input[0]: rows.astype(dtype)})
        return outputs[-1]

    def apply_link(scores: graph.Expr) -> graph.Expr:
        return expand_binary_probabilities(link(scores)) if is_classifier else link(scores)

    return TreeModel(ensemble, predict, offset=offset, link=apply_link)


def _find_tree_node(model: Any) -> Any:
    tree_node = next(node for node in model.graph.node if node.op_type in TREE_OPERATORS)
    other_operators = [
        node.op_type
        for node in model.graph.node
        if node.op_type not in _OUTPUT_OPERATORS and node != tree_node
    ]
    if other_operators or [entry.name for entry in model.graph.input] != list(tree_node.input):
        raise InputError(
            f"Cannot embed {tree_node.op_type} together with {', '.join(other_operators) or 'a cast'}. "
            "It must read the model's only input directly. Embed the original pipeline instead of its export."
        )
    return tree_node


def _read_attributes(node: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = {"post_transform": b"NONE", "aggregate_function": b"SUM"}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        value = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        attributes[attribute.name.removesuffix("_as_tensor")] = value
    for name, supported in ("post_transform", _LINKS), ("aggregate_function", (b"SUM", b"AVERAGE")):
        if attributes[name] not in supported:
            raise ValueError(
                f"its {name} is {attributes[name].decode()}, not {b' or '.join(supported).decode()}"
            )
    return attributes


def _read_ensemble(
    attributes: dict[str, Any], is_classifier: bool, input_count: int, dtype: Any
) -> TreeEnsemble:
    tree_ids, modes = attributes["nodes_treeids"], np.array(attributes["nodes_modes"])
    indices = {
        key: index for index, key in enumerate(zip(tree_ids, attributes["nodes_nodeids"], strict=True))
    }
    is_leaf = modes == b"LEAF"
    if_true, if_false = (
        np.array(
            [
                LEAF if leaf else indices[key]
                for leaf, key in zip(is_leaf, zip(tree_ids, ids, strict=True), strict=True)
            ]
        )
        for ids in (attributes["nodes_truenodeids"], attributes["nodes_falsenodeids"])
    )
    children = np.concatenate([if_true[~is_leaf], if_false[~is_leaf]])
    roots, input_index = (
        np.setdiff1d(np.arange(len(modes)), children),
        np.array(attributes["nodes_featureids"]),
    )
    if len(set(children)) < len(children) or len(roots) != len(set(tree_ids)):
        raise ValueError("its nodes do not form trees")
    if not ((input_index >= 0) & (input_index < input_count))[~is_leaf].all():
        raise ValueError(f"it tests an input beyond the {input_count} that the model declares")

    prefix = "class" if is_classifier else "target"
    leaves = [
        indices[key]
        for key in zip(attributes[f"{prefix}_treeids"], attributes[f"{prefix}_nodeids"], strict=True)
    ]
    outputs, output_count = np.array(attributes[f"{prefix}_ids"]), attributes.get("n_targets")
    if is_classifier:
        output_count = len(attributes.get("classlabels_int64s") or attributes["classlabels_strings"])
        if output_count == 2 and len(set(outputs)) == 1:  # the one score is that of the second class
            outputs, output_count = 0 * outputs, 1
    values = np.zeros((len(modes), output_count or outputs.max() + 1))
    np.add.at(values, (np.array(leaves), outputs), attributes[f"{prefix}_weights"])
    values /= len(roots) if attributes["aggregate_function"] == b"AVERAGE" else 1

    thresholds = np.array(attributes["nodes_values"], float)
    categorical_nodes = np.flatnonzero(np.isin(modes, [b"BRANCH_EQ", b"BRANCH_NEQ"]))
    if (thresholds[categorical_nodes] % 1 != 0).any():
        raise ValueError("it tests an input for equality with a fraction")
    is_reversed = np.isin(modes, [b"BRANCH_GT", b"BRANCH_GTE", b"BRANCH_NEQ"])
    return TreeEnsemble(
        input_count,
        roots,
        np.where(is_leaf, LEAF, input_index),
        convert_thresholds(thresholds, dtype, np.isin(modes, [b"BRANCH_LT", b"BRANCH_GTE"])),
        np.where(is_reversed, if_false, if_true),
        np.where(is_reversed, if_true, if_false),
        values,
        {node: thresholds[[node]].astype(np.int64) for node in categorical_nodes.tolist()},
    )
