"""Special ordered sets, passed from a Pyomo model to the instance without the .nl file.

Pyomo's writer keeps a variable in one set only, and drops a member that is fixed or in no expression.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from pyomo.core import SOSConstraint, value

from thalweg.minlp.core.disjunctions import SpecialOrderedSet
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.instance_builder import InstanceBuilder


class SosExporter:
    """The active SOS1 and SOS2 constraints of `model`."""

    def __init__(self, model: Any) -> None:
        self._sets = [
            (constraint, _list_members(constraint))
            for constraint in model.component_data_objects(SOSConstraint, active=True)
            if constraint.level in (1, 2)  # the writer rejects the others
        ]
        self.free_members = [member for _, members in self._sets for member in members if not member.fixed]
        """The variables that the .nl file must hold."""

    @contextmanager
    def deactivate_constraints(self) -> Iterator[None]:
        """Hide the constraints from Pyomo's writer within the context."""
        for constraint, _ in self._sets:
            constraint.deactivate()
        try:
            yield
        finally:
            for constraint, _ in self._sets:
                constraint.activate()

    def add_to_instance(self, instance: ProblemInstance, get_column: Callable[[Any], int]) -> ProblemInstance:
        """Return `instance` with the sets. Each fixed member gets a new column after those of the file."""
        if not self._sets:
            return instance
        builder, sets = InstanceBuilder(instance), list(instance.special_ordered_sets)
        for constraint, members in self._sets:
            columns = [
                builder.add_columns(member.name, 1, member(), member(), False).start
                if member.fixed
                else get_column(member)
                for member in members
            ]
            sets.append(SpecialOrderedSet(constraint.name, constraint.level, np.array(columns, np.int64)))
        return replace(builder.build_instance(), special_ordered_sets=sets)


def _list_members(constraint: Any) -> list[Any]:
    """Return the variables of `constraint` in the order of their weights."""
    items = constraint.get_items() if hasattr(constraint, "get_items") else constraint.items()  # pyomo.kernel
    return [member for member, _ in sorted(items, key=lambda item: value(item[1]))]
