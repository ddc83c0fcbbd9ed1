"""Special ordered sets from the suffixes `sosno` and `ref` of an .nl file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from thalweg.minlp.core.disjunctions import SpecialOrderedSet
from thalweg.minlp.io.records import NlFormatError


def build_special_ordered_sets(
    set_numbers: Mapping[int, float], weights: Mapping[int, float], column_names: Sequence[str]
) -> list[SpecialOrderedSet]:
    """Group the columns by their nonzero entry of `set_numbers`: positive for SOS1, negative for SOS2.

    `weights` orders each set. The file omits a weight of zero.
    """
    members: dict[float, list[int]] = defaultdict(list)
    for column, number in set_numbers.items():
        if number:
            members[number].append(column)
    sets = []
    for number, columns in members.items():
        columns.sort(key=lambda column: weights.get(column, 0.0))
        name, kind = f"sos({column_names[columns[0]]}, ...)", 1 if number > 0 else 2
        if kind == 2 and len({weights.get(column, 0.0) for column in columns}) < len(columns):
            raise NlFormatError(
                f"the order of the SOS2 {name} is ambiguous. Give its members distinct 'ref' values"
            )
        sets.append(SpecialOrderedSet(name, kind, np.array(columns, np.int64)))
    return sets
