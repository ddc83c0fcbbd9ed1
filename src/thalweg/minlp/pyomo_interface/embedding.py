"""Graph expressions inside Pyomo expressions.

Each is a call of an imported function. Pyomo writes only its name and arguments to the .nl file, and the
reader substitutes the graph, so the solver sees the layers or trees of a trained model.
"""

import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.expr.numeric_expr import ExternalFunctionExpression
from pyomo.core.pyomoobject import PyomoObject

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.differentiation import build_gradients
from thalweg.graph.evaluation import Evaluator

_FUNCTIONS: "weakref.WeakValueDictionary[str, EmbeddedFunction]" = weakref.WeakValueDictionary()


class EmbeddedFunction:
    """The scalar `output` as a function of the graph variables `inputs`, with Pyomo's function protocol."""

    _library = ""

    def __init__(self, inputs: Sequence[Expr], output: Expr) -> None:
        self._inputs, self._output = inputs, output
        self.name = self._function = f"thalweg_model_{uuid.uuid4().hex[:12]}"
        _FUNCTIONS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return EmbeddedFunction, (self._inputs, self._output)

    def __deepcopy__(self, memo: Any) -> "EmbeddedFunction":
        return self

    def build_call(self, *arguments: Expr) -> Expr:
        """Return the graph of the output at `arguments`."""
        return graph.substitute_leaves([self._output], dict(zip(self._inputs, arguments, strict=True)))[0]

    def getname(self, *_: Any, **__: Any) -> str:
        return self.name

    def get_units(self) -> None:
        return None

    def get_arg_units(self) -> None:
        return None

    @cached_property
    def _value_evaluator(self) -> Evaluator:
        return Evaluator([self._output])

    @cached_property
    def _gradient_evaluator(self) -> Evaluator:
        return Evaluator(build_gradients(self._output, self._inputs))

    def evaluate(self, arguments: Sequence[float]) -> float:
        return float(self._value_evaluator(dict(zip(self._inputs, arguments, strict=True)))[0])

    def evaluate_fgh(
        self, arguments: Sequence[float], fixed: Any = None, fgh: int = 1
    ) -> tuple[float, list[float], None]:
        """Return the value and the gradient at `arguments`, which Pyomo's `differentiate` needs."""
        gradient = self._gradient_evaluator(dict(zip(self._inputs, arguments, strict=True)))
        return self.evaluate(arguments), [float(partial) for partial in gradient], None


def get_function_builder(name: str) -> Callable[..., Expr] | None:
    """Return the function that builds a call of the embedded function `name`, or None if there is none."""
    function = _FUNCTIONS.get(name)
    return None if function is None else function.build_call


def embed_in_pyomo(build_outputs: Callable[[Any], Expr], x: Any) -> Any:
    """Return `build_outputs(x)` as a Pyomo expression, or as an array of them.

    `x` is a Pyomo value, an indexed component, or nested containers of those and of constants.
    Return None if it holds no Pyomo object.
    """
    arguments: list[Any] = []
    inputs: list[Expr] = []

    def replace_pyomo_values(value: Any) -> Any:
        if isinstance(value, IndexedComponent) and value.is_indexed():
            return [replace_pyomo_values(element) for element in value.values()]
        if isinstance(value, PyomoObject):
            arguments.append(value)
            inputs.append(graph.variable(f"Pyomo input {len(inputs)}"))
            return inputs[-1]
        if isinstance(value, Mapping):
            return {key: replace_pyomo_values(element) for key, element in value.items()}
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
            return [replace_pyomo_values(element) for element in value]
        return value

    symbolic_x = replace_pyomo_values(x)
    if not arguments:
        return None
    outputs = build_outputs(symbolic_x)
    expressions = np.empty(outputs.shape, object)
    for index in np.ndindex(outputs.shape):
        function = EmbeddedFunction(inputs, outputs[index] if index else outputs)
        expressions[index] = ExternalFunctionExpression(arguments, function)
    return expressions[()]
