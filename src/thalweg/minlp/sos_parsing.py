"""Conversion of the members of `Problem.require_sos` to sets of columns."""

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.leaves import VARIABLE
from thalweg.minlp.core.disjunctions import SpecialOrderedSet
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.support.errors import InputError

_SELECTION_OPS = ("index", "take", "reshape", "transpose", "concatenate")


def parse_members(members: object, kind: int) -> Expr:
    """Return `members` as an array of variables' elements, after validating it and `kind`."""
    if isinstance(kind, bool) or kind not in (1, 2):
        raise InputError(f"kind must be 1 or 2, not {kind!r}.")
    expression = graph.as_expr(members)
    if not expression.shape:
        raise InputError("A special ordered set needs a vector or a list of variables, not a scalar.")
    nodes = [expression]
    for node in nodes:
        if node.op is not VARIABLE and node.op.name not in _SELECTION_OPS:
            raise InputError(
                f"The members of a special ordered set must be variables or their elements, but one is a "
                f"'{node.op.name}'. Add a variable that equals it."
            )
        nodes += node.inputs[:1] if node.op.name == "take" else node.inputs
    return expression


def resolve_sets(instance: ProblemInstance, name: str, kind: int, members: Expr) -> list[SpecialOrderedSet]:
    """Return a set of columns of `instance` for each vector along the last axis of `members`."""
    columns = {}
    for node in graph.sort_topologically([members]):
        if node.op is VARIABLE:
            if node not in instance.first_columns:
                raise InputError(f"The variable {node.attrs[0]!r} belongs to another problem.")
            columns[node] = instance.first_columns[node] + np.arange(node.size).reshape(node.shape)
    table = graph.evaluate_graph([members], columns)[0].astype(np.int64)
    sets = []
    for index in np.ndindex(table.shape[:-1]):
        set_name = f"{name}[{','.join(map(str, index))}]" if index else name
        if len(set(table[index].tolist())) < table.shape[-1]:
            raise InputError(f"The special ordered set {set_name} contains a variable twice.")
        sets.append(SpecialOrderedSet(set_name, kind, table[index]))
    return sets
