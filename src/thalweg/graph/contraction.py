"""CONTRACT: a sum of products over labelled axes, as in `einsum` with two operands.

It generalises the matrix product to several contracted axes, which reshaping cannot do when one of them is
the row axis. Convolutions, and the gradients of stacked products and of loops, are contractions.
"""

import math
from string import ascii_letters

from thalweg.graph import structure
from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.shapes import ROWS, Shape, broadcast_shapes, count_elements_per_row


def _differentiate_contraction(product: Expr, cotangent: Expr, input_index: int) -> Expr:
    (a, b), (a_labels, b_labels, labels) = product.inputs, product.attrs
    if input_index:
        return contract(a, a_labels, cotangent, labels, b_labels)
    return contract(cotangent, labels, b, b_labels, a_labels)


def get_label_sizes(a: Expr, a_labels: str, b: Expr, b_labels: str) -> dict[str, int]:
    """Return the size of each label of the operands `a` and `b`."""
    return dict(zip(a_labels + b_labels, a.shape + b.shape, strict=True))


def _arrange_axes(x: Expr, labels: str, new_labels: str) -> Expr:
    """Transpose `x` from `labels` to `new_labels`. A label that is in only one of them has size 1."""
    order = [label for label in new_labels if label in labels]
    order += [label for label in labels if label not in new_labels]
    x = structure.transpose(x, list(map(labels.index, order)))
    sizes = iter(x.shape)
    return structure.reshape(x, [next(sizes) if label in labels else 1 for label in new_labels])


def multiply_and_sum(product: Expr) -> Expr:
    """Return the contraction `product` as a broadcast multiplication and a sum."""
    (a, b), (a_labels, b_labels, labels) = product.inputs, product.attrs
    sizes = get_label_sizes(a, a_labels, b, b_labels)
    if all(size == 1 or label in labels for label, size in sizes.items()):
        return _arrange_axes(a, a_labels, labels) * _arrange_axes(b, b_labels, labels)
    # The larger operand keeps its order, and so its layout.
    a_is_larger = count_elements_per_row(a.shape) >= count_elements_per_row(b.shape)
    all_labels = "".join(dict.fromkeys(a_labels + b_labels if a_is_larger else b_labels + a_labels))
    terms = _arrange_axes(a, a_labels, all_labels) * _arrange_axes(b, b_labels, all_labels)
    total = terms.sum([axis for axis, label in enumerate(all_labels) if label not in labels])
    return _arrange_axes(total, "".join(label for label in all_labels if label in labels), labels)


def _decompose_contraction(product: Expr) -> Expr:
    """Return `product` as a matrix product, unless the row axis prevents the reshaping."""
    (a, b), (a_labels, b_labels, labels) = product.inputs, product.attrs
    sizes = get_label_sizes(a, a_labels, b, b_labels)
    inner = "".join(label for label in a_labels if label not in labels)
    a_outer = "".join(label for label in a_labels if label not in inner)
    b_outer = "".join(label for label in b_labels if label not in inner)
    if set(a_outer) & set(b_outer) or any(sizes[label] is ROWS for label in inner + b_outer):
        return multiply_and_sum(product)
    depth, width = (math.prod(sizes[label] for label in group) for group in (inner, b_outer))
    left = _arrange_axes(a, a_labels, a_outer + inner).reshape([*map(sizes.__getitem__, a_outer), depth])
    right = _arrange_axes(b, b_labels, inner + b_outer).reshape(depth, width)
    result = (left @ right).reshape([sizes[label] for label in a_outer + b_outer])
    return _arrange_axes(result, a_outer + b_outer, labels)


# attrs: the labels of each input and of the result. Every label is in at least two of the three.
CONTRACT = ArrayOp(
    "contract",
    lambda xp, shape, attrs, a, b: xp.einsum("{},{}->{}".format(*attrs), a, b, optimize=True),
    _differentiate_contraction,
    decompose=_decompose_contraction,
)


def contract(a: Expr, a_labels: str, b: Expr, b_labels: str, labels: str) -> Expr:
    """Return `einsum("a_labels,b_labels->labels", a, b)`. The caller validates the sizes and dtypes."""
    sizes = get_label_sizes(a, a_labels, b, b_labels)
    shape = tuple(sizes[label] for label in labels)
    return intern_node(CONTRACT, (a, b), (a_labels, b_labels, labels), shape, a.dtype)


def find_unused_label(product: Expr) -> str:
    """Return a label that the contraction `product` does not use."""
    return next(label for label in ascii_letters if label not in "".join(product.attrs))


def contract_stacks(a: Expr, b: Expr, shape: Shape) -> Expr:
    """Return the stacked matrix product `a @ b`, summed over the stack axes that `shape` lacks or has at
    size 1."""
    stack_shape = broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def label_axes(operand_shape: Shape, matrix_labels: str) -> tuple[Shape, str]:
        """Return the shape without its broadcast axes, and its labels."""
        axes = enumerate(operand_shape[:-2], len(stack_shape) + 2 - len(operand_shape))
        full_axes = [axis for axis, size in axes if size == stack_shape[axis]]
        return (
            (*[stack_shape[axis] for axis in full_axes], *operand_shape[-2:]),
            "".join(ascii_letters[axis] for axis in full_axes) + matrix_labels,
        )

    (a_shape, a_labels), (b_shape, b_labels) = label_axes(a.shape, "XY"), label_axes(b.shape, "YZ")
    labels = label_axes(shape, "XZ")[1]
    return contract(a.reshape(a_shape), a_labels, b.reshape(b_shape), b_labels, labels).reshape(shape)
