"""Recurrent layers, with PyTorch's equations and order of gates.

In the formulas, x is the input at one step, h the hidden state, W the input matrix and U the recurrent one.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, sigmoid, tanh
from thalweg.graph.shapes import Shape
from thalweg.nn.checks import require_count
from thalweg.nn.initializers import glorot_uniform, zeros
from thalweg.nn.layers import MAX_UNITS, Layer, require_axes
from thalweg.nn.scope import Scope
from thalweg.support.types import Array

_State = tuple[Expr, ...]  # h comes first
_Cell = Callable[[_State, Expr], _State]  # from the state and x to the next state


def _initialize_recurrent_matrix(rng: np.random.Generator, shape: Shape) -> Array:
    """Return a random orthogonal block for each gate, which preserves the norm of h over many steps."""
    units = shape[0]
    q, r = np.linalg.qr(rng.normal(size=(shape[1] // units, units, units)))
    return np.hstack(list(q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]))


def _initialize_lstm_bias(rng: np.random.Generator, shape: Shape) -> Array:
    """Return 1 for the forget gate, so that the cell starts by keeping its state, and 0 for the others."""
    return np.repeat([0.0, 1.0, 0.0, 0.0], shape[0] // 4)


@dataclass(frozen=True)
class _Recurrent(Layer):
    units: int
    return_sequences: bool = False
    reverse: bool = False
    _gate_count: ClassVar[int]
    _state_count: ClassVar[int] = 1
    accepts_any_length = True

    def __post_init__(self) -> None:
        require_count("units", self.units, MAX_UNITS)

    @abstractmethod
    def _create_cell(self, W: Expr, U: Expr, scope: Scope) -> _Cell:
        """Request the biases from `scope`, and return the function for one step."""

    def _split_gates(self, z: Expr) -> list[Expr]:
        units = int(self.units)
        return [z[:, start : start + units] for start in range(0, z.shape[1], units)]

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_axes(self, x, "steps", "features")
        units = int(self.units)
        W = scope.weight((x.shape[-1], self._gate_count * units), glorot_uniform)
        U = scope.weight((units, self._gate_count * units), _initialize_recurrent_matrix)
        cell = self._create_cell(W, U, scope)

        def run_step(state: _State, x_step: Expr) -> tuple[_State, Expr | None]:
            state = cell(state, x_step)
            return state, state[0] if self.return_sequences else None

        initial_state = (
            graph.broadcast_to(graph.constant(0, x.dtype), (x.shape[0], units)),
        ) * self._state_count
        final_state, outputs = graph.scan(run_step, initial_state, x.transpose(1, 0, 2), bool(self.reverse))
        result: Expr = outputs.transpose(1, 0, 2) if self.return_sequences else final_state[0]
        return result


class RNN(_Recurrent):
    """h = tanh(x W + h U + b) over inputs of shape (rows, steps, features), from h = 0 (Elman, 1990).

    The result is the last h, of shape (rows, units), or with `return_sequences` that of every step, of shape
    (rows, steps, units). `reverse` runs from the last step to the first. The weights are W, U and b.
    """

    _gate_count = 1

    def _create_cell(self, W: Expr, U: Expr, scope: Scope) -> _Cell:
        b = scope.weight(U.shape[1:], zeros)
        return lambda state, x: (tanh(x @ W + state[0] @ U + b),)


class GRU(_Recurrent):
    """A gated recurrent unit (Cho et al., 2014). The parameters and shapes are those of `RNN`.

    With p = x W + b and q = h U + c, each split into the gates r, z and n: r = sigmoid(p_r + q_r),
    z = sigmoid(p_z + q_z), n = tanh(p_n + r q_n) and h = (1 - z) n + z h. The weights are W, U, b and c.
    """

    _gate_count = 3

    def _create_cell(self, W: Expr, U: Expr, scope: Scope) -> _Cell:
        b, c = scope.weight(U.shape[1:], zeros), scope.weight(U.shape[1:], zeros)

        def update_state(state: _State, x: Expr) -> _State:
            (h,) = state
            (p_r, p_z, p_n), (q_r, q_z, q_n) = self._split_gates(x @ W + b), self._split_gates(h @ U + c)
            n = tanh(p_n + sigmoid(p_r + q_r) * q_n)
            return (n + sigmoid(p_z + q_z) * (h - n),)

        return update_state


class LSTM(_Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with the parameters and shapes of `RNN`.

    With x W + h U + b split into the gates i, f, g and o: c = sigmoid(f) c + sigmoid(i) tanh(g) and
    h = sigmoid(o) tanh(c). The weights are W, U and b.
    """

    _gate_count, _state_count = 4, 2

    def _create_cell(self, W: Expr, U: Expr, scope: Scope) -> _Cell:
        b = scope.weight(U.shape[1:], _initialize_lstm_bias)

        def update_state(state: _State, x: Expr) -> _State:
            h, c = state
            i, f, g, o = self._split_gates(x @ W + h @ U + b)
            c = sigmoid(f) * c + sigmoid(i) * tanh(g)
            return sigmoid(o) * tanh(c), c

        return update_state
