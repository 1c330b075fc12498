"""Meets the GPU delegate's published rules, where an exact rewrite can. It takes a graph that is legal already."""

from __future__ import annotations

import numpy as np

from runner.compiler.backends.litert.builtin import builtin, stretch
from runner.compiler.ir import FLOAT, INT32, INT64, Value, ops, sizes
from runner.compiler.ir.rewrite import Result, Site
from runner.compiler.passes import ranks

_HIGHEST = 4
_LOWEST_CUT = 3
"""Slices and pads need this many axes."""

rules = ranks.limited_to(_HIGHEST)


@rules.on(builtin)
def fill_as_product(site: Site) -> Value | None:
    shape = site.node.output.shape
    if site.attrs["code"] != "FILL" or not sizes.is_static(shape):
        return None
    x = ops.with_rank(site.inputs[1], len(shape))
    for axis, length in enumerate(sizes.static(shape)):
        if length != 1:
            x = stretch.emit(x, x.builder.constant(np.ones(ops.replaced((1,) * x.rank, axis, length), FLOAT)))
    return x


@rules.on(ops.ceil)
def ceil_as_floor(site: Site) -> Value:
    return -ops.floor(-site.inputs[0])


@rules.on(ops.strided_slice, ops.pad)
def cut_with_three_axes(site: Site) -> Value | None:
    (x,) = site.inputs
    if (extra := _LOWEST_CUT - x.rank) <= 0 or x.dtype != FLOAT:
        return None
    attrs = ops.with_whole_axes(site.attrs, 0, extra)
    return ops.reshape(site.again(ops.with_rank(x, _LOWEST_CUT), **attrs)[0], site.node.output.shape)


@rules.on(ops.gather)
def gather_by_vector(site: Site) -> Value | None:
    (x, indices), axis = site.inputs, site.attrs["axis"]
    if indices.rank == 1 and indices.dtype == INT32 and x.rank <= _HIGHEST:
        return None
    # It cannot reshape integers, so they are cast last.
    while node := indices.made_by(ops.reshape, ops.cast):
        if node.prim is ops.cast and indices.dtype not in (INT32, INT64):
            break
        indices = node.inputs[0]
    table = ops.reshape(x, (sizes.product(x.shape[:axis]), x.shape[axis], sizes.product(x.shape[axis + 1 :])))
    return ops.reshape(ops.gather(table, ops.cast(ops.reshape(indices, (-1,)), INT32), 1), site.node.output.shape)


@rules.on(ops.matmul)
def constant_first(site: Site) -> Value | None:
    """The delegate takes a constant right operand only if it is one matrix."""
    a, b = site.inputs
    if b.data is None or b.rank == 2 or a.data is not None:
        return None
    return ops.swap_last(site.again(ops.swap_last(b), ops.swap_last(a))[0])


@rules.on()
def scalars_as_vectors(site: Site) -> Result:
    """Tensors need an axis, and the operands of one operation need equally many."""
    rank = max(site.node.output.rank, 1)
    if not isinstance(site.prim, ops.Elementwise) or all(x.rank or x.data is not None for x in site.inputs):
        return None
    operands = [ops.with_rank(x, rank) if x.data is None else x for x in site.inputs]
    return ops.reshape(site.again(*operands)[0], site.node.output.shape)
