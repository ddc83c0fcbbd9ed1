"""Detection of problems that contain neural networks, and the choice of the search for them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.functions import Unary
from thalweg.graph.kernel_expansion import KERNEL_OUTPUT
from thalweg.graph.leaves import VARIABLE
from thalweg.graph.reductions import MATMUL
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.reduced_space.graph_lowering import UnsupportedNetworkError
from thalweg.minlp.reduced_space.input_bounds import derive_finite_bounds
from thalweg.minlp.reduced_space.kernel_network import (
    KernelNetworkProblem,
    mark_kernel_inputs,
    replace_kernel_expansions,
)
from thalweg.minlp.reduced_space.lowering import lower_to_network
from thalweg.minlp.reduced_space.network import NetworkProblem

_PARAMETERS = PARAMETERS.reduced_space
_MAX_INTEGER_RATIO, _MAX_STAND_IN_RATIO = 1e8, 1e3


def extract_network(instance: ProblemInstance, deadline: Deadline) -> NetworkProblem | None:
    """Return `instance` as a network over a finite box, within `deadline`.

    Return None if it has too few neurons, cannot be represented by layers, or suits the LP-based tree.
    """
    neuron_count, network_nodes, has_kernels = _find_dense_layers(instance)
    if has_kernels:
        with suppress(UnsupportedNetworkError):
            return _extract_kernel_network(instance, deadline)
    free_column_count = int((instance.lower < instance.upper).sum())
    if (
        neuron_count < _PARAMETERS.min_neurons
        or not 0
        < (neuron_count + instance.row_count) * free_column_count
        <= _PARAMETERS.max_affine_coefficients
    ):
        return None
    if (instance.lower > instance.upper).any():
        return None
    try:
        network = lower_to_network(instance, deadline.check)
    except UnsupportedNetworkError:
        return None
    if not network.layers or (
        network.is_likely_convex and network.weight_count <= _PARAMETERS.max_lp_weights
    ):
        return None
    return derive_finite_bounds(network, _remove_network_rows(instance, network_nodes), deadline)


def _extract_kernel_network(instance: ProblemInstance, deadline: Deadline) -> NetworkProblem | None:
    if (instance.lower > instance.upper).any() or (instance.lower == instance.upper).all():
        return None
    instance, calls = replace_kernel_expansions(instance)
    inner = mark_kernel_inputs(lower_to_network(instance, deadline.check), calls)
    without_networks = _remove_network_rows(instance, _find_dense_layers(instance)[1])
    bounded = derive_finite_bounds(inner, without_networks, deadline)
    return KernelNetworkProblem.from_inner(bounded, calls) if bounded else None


def _remove_network_rows(instance: ProblemInstance, network_nodes: set[Expr]) -> ProblemInstance:
    other_blocks = [block for block in instance.nonlinear_blocks if block.expression not in network_nodes]
    is_other_row = np.ones(instance.row_count, dtype=bool)
    for first_row, body in instance.nonlinear_blocks:
        is_other_row[first_row : first_row + body.size] = body not in network_nodes
    return replace(
        instance,
        objective=graph.constant(0.0),
        nonlinear_blocks=other_blocks,
        row_lower=np.where(is_other_row, instance.row_lower, -np.inf),
        row_upper=np.where(is_other_row, instance.row_upper, np.inf),
    )


def choose_input_splitting_node_limit(network: NetworkProblem) -> float:
    """Return the number of nodes after which the LP-based tree takes over the search of `network`.

    The reduced-space search is exponential in the inputs, and the LP-based tree in the neurons. Even a short
    reduced-space search leaves a good incumbent.
    """
    # A big-M coefficient magnifies this search's rounding errors, and its tolerance on a linear input.
    integer_ratio, stand_in_ratio = _compute_big_m_ratios(network)
    if stand_in_ratio > _MAX_STAND_IN_RATIO:
        return 0
    if network.weight_count > _PARAMETERS.max_lp_weights or isinstance(network, KernelNetworkProblem):
        return np.inf
    if integer_ratio > _MAX_INTEGER_RATIO:
        return 0
    if network.input_count > _PARAMETERS.max_inputs or len(network.groups) > _PARAMETERS.max_rows:
        return 0
    input_count, neuron_count = int(network.is_nonlinear.sum()), network.value_count - network.input_count
    return (
        np.inf
        if neuron_count
        >= max(_PARAMETERS.min_neurons_for_full_search, _PARAMETERS.min_neurons_per_input * input_count)
        else _PARAMETERS.trial_node_limit
    )


def _compute_big_m_ratios(network: NetworkProblem) -> tuple[float, float]:
    """Return the largest weight of indicators in a row of `network`, relative to the row's other terms.

    The first result is for the integer inputs, and the second for the linear continuous ones from 0 to 1.
    """
    is_stand_in = (network.lower == 0) & (network.upper == 1) & ~network.is_integer & ~network.is_nonlinear
    is_indicator = is_stand_in | network.is_integer
    if not is_indicator.any():
        return 0.0, 0.0
    weights = abs(network.output_weights.matrix[1:])
    sizes = np.zeros((weights.shape[1], 3))
    sizes[: network.input_count] = np.c_[network.is_integer, is_stand_in, network.widths * ~is_indicator]
    sizes[network.input_count :, 2] = 1.0
    terms = weights @ sizes
    terms = terms[terms[:, 2] > 0]
    integer_ratio, stand_in_ratio = (terms[:, :2] / terms[:, 2:]).max(0, initial=0.0)
    return integer_ratio, stand_in_ratio


def _is_activation(expr: Expr) -> bool:
    """Return whether the record of `expr` is an activation. `maximum(z, 0)` is a common form of ReLU."""
    return expr.op.is_activation if isinstance(expr.op, Unary) else expr.op is graph.maximum


def _find_dense_layers(instance: ProblemInstance) -> tuple[int, set[Expr], bool]:
    """Return the number of neurons, which are activations after a matrix product, their descendants, and
    whether a kernel expansion depends on the variables."""
    if (
        not any(variable.shape for variable in instance.first_columns)
        and len(instance.first_columns) > _PARAMETERS.max_scalar_variables
    ):
        return 0, set(), False  # the graph of a large scalar problem is slow to traverse
    neuron_count = 0
    variable_nodes: set[Expr] = set()
    matmul_descendants: set[Expr] = set()
    network_nodes: set[Expr] = set()
    for expr in graph.sort_topologically(
        [instance.objective, *(body for _, body in instance.nonlinear_blocks)]
    ):
        if expr.op is not VARIABLE and variable_nodes.isdisjoint(expr.inputs):
            continue
        variable_nodes.add(expr)
        if expr.op is MATMUL or not matmul_descendants.isdisjoint(expr.inputs):
            matmul_descendants.add(expr)
            neuron_count += expr.size * _is_activation(expr)
            if _is_activation(expr) or not network_nodes.isdisjoint(expr.inputs):
                network_nodes.add(expr)
    return neuron_count, network_nodes, any(expr.op is KERNEL_OUTPUT for expr in matmul_descendants)
