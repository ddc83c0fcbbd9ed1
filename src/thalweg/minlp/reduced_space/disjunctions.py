"""Branching at the root on a disjunction such as `min(a, b, c) <= 1`, the form of a union of ellipsoids.

While several disjuncts are possible in a box, none of them is a valid constraint. With few inputs, splitting
soon separates them. With many inputs it does not, and a separate search of each disjunct is faster.
"""

from dataclasses import replace

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import NonlinearRowBlock, ProblemInstance
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.reduced_space.ellipsoids import tighten_by_ellipsoids
from thalweg.minlp.reduced_space.lowering import get_disjunction_sign, lower_to_network
from thalweg.minlp.reduced_space.network import NetworkProblem

_PARAMETERS = PARAMETERS.reduced_space


def split_disjunction(
    instance: ProblemInstance, network: NetworkProblem, deadline: Deadline
) -> list[NetworkProblem]:
    """Return networks whose feasible sets together form that of `network`, the lowered `instance`.

    Each has its bounds tightened by its ellipsoid constraints. Lowering stops at `deadline`.
    """
    blocks = list(instance.nonlinear_blocks)
    disjunction_indices = [
        index for index, block in enumerate(blocks) if get_disjunction_sign(instance, block)
    ]
    if (
        not disjunction_indices
        or not network.layers  # it holds kernel expansions, which `lower_to_network` would bound by terms
        or network.is_nonlinear.sum() < _PARAMETERS.min_inputs_to_split_disjunction
        or network.weight_count > _PARAMETERS.max_weights_to_split_disjunction
    ):
        return [tighten_by_ellipsoids(network)]
    row, extremum = blocks.pop(disjunction_indices[0])
    if extremum.inputs[0].size > _PARAMETERS.max_disjuncts:
        return [network]
    disjunct_instances = (
        replace(instance, nonlinear_blocks=[*blocks, NonlinearRowBlock(row, disjunct)])
        for disjunct in extremum.inputs[0].ravel()
    )
    disjunct_networks = (lower_to_network(part, deadline.check) for part in disjunct_instances)
    return [
        tighten_by_ellipsoids(replace(part, lower=network.lower, upper=network.upper))
        for part in disjunct_networks
    ]
