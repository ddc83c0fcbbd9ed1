"""SVG rendering of a graph, with values on the nodes and partial derivatives on the edges."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from thalweg.graph.decomposition import decompose_graph
from thalweg.graph.differentiation import compute_cotangents
from thalweg.graph.elementwise import Elementwise
from thalweg.graph.evaluation import evaluate_graph
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import VARIABLE, as_expr, get_leaf_value
from thalweg.graph.loops import SCAN
from thalweg.graph.tracing import Trace
from thalweg.graph.traversal import sort_topologically
from thalweg.support.errors import InputError
from thalweg.support.files import PathLike, write_atomically

MAX_NODES = 300
_BOX_WIDTH, _BOX_HEIGHT, _COLUMN_SPACING, _ROW_SPACING, _MARGIN = 132, 58, 236, 84, 14
_SYMBOLS = {"add": "+", "subtract": "\u2212", "multiply": "\u00d7", "divide": "\u00f7", "matmul": "@"}

# (node, column): the node itself in its own column, or a point on one of its edges in a later column.
_Waypoint = tuple[Expr, int]


@dataclass(frozen=True)
class Drawing:
    """An SVG image of a graph. Notebooks display it inline."""

    svg: str

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: PathLike) -> None:
        """Write the SVG to `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self.svg, encoding="utf-8")


def _format_value(value: Any) -> str:
    if value.size == 1:
        return f"{value.item():.4g}"
    if value.ndim == 1 and value.size <= 3:
        return "[" + ", ".join(f"{item:.2g}" for item in value) + "]"
    return "array " + "\u00d7".join(map(str, value.shape))


def _assign_columns(order: list[Expr]) -> dict[Expr, int]:
    """Assign each node a column left of its consumers; a constant is adjacent to its first consumer."""
    column_of: dict[Expr, int] = {}
    for expr in order:
        column_of[expr] = 1 + max((column_of[source] for source in expr.inputs), default=-1)
    for expr in order[:-1]:
        if not expr.inputs and expr.op is not VARIABLE:
            column_of[expr] = (
                min(column_of[consumer] for consumer in order if any(i is expr for i in consumer.inputs)) - 1
            )
    return column_of


def _compute_coordinates(
    order: list[Expr], column_of: dict[Expr, int]
) -> dict[_Waypoint, tuple[float, float]]:
    """Return each waypoint's centre. The barycentre heuristic orders each column to reduce edge crossings."""
    predecessors: dict[int, dict[Expr, list[Expr]]] = defaultdict(dict)
    for expr in order:
        predecessors[column_of[expr]][expr] = list(expr.inputs)
        for source in expr.inputs:
            for crossed_column in range(column_of[source] + 1, column_of[expr]):
                predecessors[crossed_column][source] = [source]
    max_column_size = max(map(len, predecessors.values()))
    coordinates: dict[_Waypoint, tuple[float, float]] = {}
    for index in sorted(predecessors):
        barycenters = {
            expr: np.mean([coordinates[source, index - 1][1] for source in sources] or [np.inf])
            for expr, sources in predecessors[index].items()
        }
        for slot, expr in enumerate(sorted(barycenters, key=barycenters.__getitem__)):
            y = (slot + (max_column_size - len(barycenters)) / 2) * _ROW_SPACING + _BOX_HEIGHT / 2
            coordinates[expr, index] = (_MARGIN + _BOX_WIDTH / 2 + index * _COLUMN_SPACING, _MARGIN + y)
    return coordinates


def _render_edge(points: list[tuple[float, float]], label: str, offset: float) -> str:
    """Render a curve through `points` that enters the last node `offset` below its centre."""
    half_width = _BOX_WIDTH / 2
    (x, y), (end_x, end_y) = points[0], (points[-1][0] - half_width, points[-1][1] + offset)
    path = f"M{x + half_width},{y}"
    for next_x, next_y in points[1:-1]:
        path += f" C{x + half_width + 40},{y} {next_x - half_width - 40},{next_y}"
        path += f" {next_x - half_width},{next_y} h{2 * half_width}"
        x, y = next_x, next_y
    path += f" C{x + half_width + 40},{y} {end_x - 70},{end_y} {end_x},{end_y}"
    return (
        f'<path d="{path}" fill="none" stroke="#777" marker-end="url(#arrow)"/>'
        f'<text x="{end_x - 12}" y="{end_y - 5}" text-anchor="end" fill="#B34700" stroke="white" '
        f'stroke-width="3" paint-order="stroke">{label}</text>'
    )


def _render_node(expr: Expr, center: tuple[float, float], value: str, gradient: str) -> str:
    x, y = center
    is_input = expr.op is VARIABLE
    title = expr.attrs[0] if is_input else _SYMBOLS.get(expr.op.name, expr.op.name)
    return (
        f'<rect x="{x - _BOX_WIDTH / 2}" y="{y - _BOX_HEIGHT / 2}" width="{_BOX_WIDTH}" '
        f'height="{_BOX_HEIGHT}" rx="9" fill="{"#DCEEF9" if is_input else "#F6F6F6"}" stroke="#555"/>'
        f'<text x="{x}" y="{y - 12}" font-weight="bold">{escape(title)}</text>'
        f'<text x="{x}" y="{y + 5}">{value}</text><text x="{x}" y="{y + 21}" fill="#0072B2">{gradient}</text>'
    )


def draw(function: Callable[..., Any], *args: Any) -> Drawing:
    """Render the graph of `function(*args)` as SVG.

    A node shows its value and the derivative of the summed result with respect to it. An edge into an
    element-wise operation shows that operation's partial derivative with respect to that input.
    """
    trace = Trace()
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    traced = [
        trace.create_placeholders(arg, names[i] if i < len(names) else f"x{i}") for i, arg in enumerate(args)
    ]
    output = as_expr(function(*traced))
    if any(expr.op is SCAN for expr in sort_topologically([output])):  # each step has its own values
        (output,) = decompose_graph([output], keep=lambda expr: expr.op is not SCAN)
    order = sort_topologically([output])
    if len(order) > MAX_NODES:
        raise InputError(f"The graph has {len(order)} nodes; draw accepts {MAX_NODES}. Draw a subgraph.")

    cotangents_by_node = compute_cotangents(output, list(trace.values))
    partials = {
        (expr, input_index): partial
        for expr in order
        for input_index, source in enumerate(expr.inputs)
        if source in cotangents_by_node and isinstance(expr.op, Elementwise)
        if (partial := expr.op.build_partial(expr, input_index)) is not None
    }
    labelled_nodes = [*order, *cotangents_by_node.values(), *partials.values()]
    variable_values = {leaf: get_leaf_value(value) for leaf, value in trace.values.items()}
    labels = dict(
        zip(labelled_nodes, map(_format_value, evaluate_graph(labelled_nodes, variable_values)), strict=True)
    )

    column_of = _assign_columns(order)
    coordinates = _compute_coordinates(order, column_of)
    elements = []
    for expr in order:
        routes = [[coordinates[i, c] for c in range(column_of[i], column_of[expr])] for i in expr.inputs]
        top_down_order = sorted(range(len(routes)), key=lambda input_index: routes[input_index][-1][1])
        for slot, input_index in enumerate(top_down_order):
            label = (
                f"\u2202 = {labels[partials[expr, input_index]]}" if (expr, input_index) in partials else ""
            )
            offset = ((slot + 0.5) / len(routes) - 0.5) * _BOX_HEIGHT
            elements.append(
                _render_edge([*routes[input_index], coordinates[expr, column_of[expr]]], label, offset)
            )
        gradient = f"grad {labels[cotangents_by_node[expr]]}" if expr in cotangents_by_node else ""
        elements.append(_render_node(expr, coordinates[expr, column_of[expr]], labels[expr], gradient))
    width = max(x for x, _ in coordinates.values()) + _BOX_WIDTH / 2 + _MARGIN
    height = max(y for _, y in coordinates.values()) + _BOX_HEIGHT / 2 + _MARGIN
    return Drawing(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12.5" text-anchor="middle">'
        '<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" '
        'orient="auto"><path d="M0,0 L8,4 L0,8 z" fill="#777"/></marker>'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(elements)}</svg>'
    )
