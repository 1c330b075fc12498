"""Spells out the primitives that LiteRT has no operator for, or one with another meaning."""

from __future__ import annotations

import numpy as np

from runner.compiler.backends.litert.builtin import builtin
from runner.compiler.backends.litert.emitter import KERNELS
from runner.compiler.ir import FLOAT, INT32, Type, Value, ops, sizes
from runner.compiler.ir.rewrite import Result, Rules, Site, decomposing
from runner.compiler.passes import operand_limits
from runner.compiler.passes.plane_windows import padded_pool
from runner.errors import UnsupportedError

composites = decomposing(lambda prim: prim not in KERNELS and prim is not ops.middle_pairs)
"""Run before layout is chosen."""
rules = Rules()

_SEGMENTS = {"mul": ("PROD", ops.mul), "max": ("MAX", ops.maximum), "min": ("MIN", ops.minimum)}


rules.on(ops.middle_pairs)(Site.decomposed)


rules.on()(operand_limits.empty_result)


@rules.on(ops.average_pool)
def average_over_short_image(site: Site) -> Value | None:
    """XNNPACK mixes up the rows of a strided average when the top and bottom pads reach into the same windows."""
    (x,), (window, *_), (stride, *_) = site.inputs, site.attrs["window"], site.attrs["strides"]
    if (
        x.rank != 4
        or site.attrs["pads"][0] == (0, 0)
        or not 2 < 2 * stride < window
        or sizes.at_most(window, x.shape[1])
    ):
        return None
    return padded_pool(site)


rules.on(ops.gather)(operand_limits.count_from_front)


@rules.on(ops.scatter)
def scatter(site: Site) -> Value | None:
    (x, indices, updates), reduction, b = site.inputs, site.attrs["reduction"], site.builder
    indices, rows = ops.cast(indices, INT32), x.shape[0]
    if updates.shape[0] == 0:
        return x
    if reduction == "none" and indices.shape == (1,):
        corner = ops.concat([indices, b.constant([0] * (x.rank - 1), INT32)], 0)
        return builtin("DYNAMIC_UPDATE_SLICE", [x, updates, corner], x.type)[0]
    if reduction == "none":
        # Finding each row's last update first is exact for repeated indices, infinities and all types.
        numbers = b.iota(updates.shape[0], INT32) + rows
        (last,) = builtin("UNSORTED_SEGMENT_MAX", [numbers, indices, b.sizes(rows, INT32)], Type(INT32, (rows,)))
        return ops.gather(ops.concat([x, updates], 0), ops.maximum(last, b.iota(rows, INT32)))
    if x.dtype.itemsize == 1:
        return ops.cast(ops.scatter(ops.cast(x, INT32), indices, ops.cast(updates, INT32), reduction), x.dtype)
    if reduction == "add":
        return x + builtin("SCATTER_ND", [indices[:, None], updates, b.sizes(x.shape, INT32)], x.type)[0]
    if x.dtype not in (FLOAT, INT32):
        raise UnsupportedError(f"LiteRT cannot scatter {x.dtype} with '{reduction}'. Cast to int32 in the model.")
    code, combine = _SEGMENTS[reduction]
    return combine(x, builtin(f"UNSORTED_SEGMENT_{code}", [updates, indices, b.sizes(rows, INT32)], x.type)[0])


@rules.on(ops.pad)
def pad_without_kernel(site: Site) -> Result:
    (x,), mode = site.inputs, site.attrs["mode"]
    if (mode == "constant" and x.size != 0) or (mode == "reflect" and operand_limits.pads_fit(site)):
        return None
    return site.decomposed()


@rules.on(ops.prelu)
def prelu_with_any_slope(site: Site) -> Result:
    x, slope = site.inputs
    if slope.scalar is not None:
        return ops.leaky_relu(x, alpha=slope.scalar)
    per_channel = slope.data is not None and x.rank == 4 and slope.size == slope.shape[-1] == x.shape[-1]
    return None if per_channel else site.decomposed()


@rules.on(ops.floor_div)
def float_floor_div(site: Site) -> Result:
    """FLOOR_DIV stops the run at a zero divisor."""
    a, b = site.inputs
    return ops.floor(a / b) if a.is_float else None


@rules.on(ops.atan2)
def equal_shapes(site: Site) -> Result:
    """ATAN2 does not broadcast."""
    shape = site.node.output.shape
    if all(x.shape == shape for x in site.inputs):
        return None
    return builtin("ATAN2", [ops.broadcast(x, shape) for x in site.inputs], Type(FLOAT, shape))


@rules.on(ops.non_max_suppression)
def keep_at_threshold(site: Site) -> Result:
    """LiteRT drops a box whose overlap equals the threshold, and ONNX keeps it."""
    boxes, scores, overlap, least = site.inputs
    if overlap.made_by(builtin):
        return None
    nudged = ops.reshape(overlap, ()) * (1 + 2.0**-23) + float(np.finfo(FLOAT).tiny)
    (overlap,) = builtin("MINIMUM", [nudged, site.builder.constant(1, FLOAT)], nudged.type)
    return site.again(_with_areas(boxes), scores, overlap, ops.reshape(least, ()))


def _with_areas(boxes: Value) -> Value:
    """LiteRT picks a box again until its overlap with itself drops it, which never happens to one with no area.

    Such a box overlaps nothing, so a box of its own far from all others stands in for it.
    """
    b, sides = boxes.builder, boxes[:, 2:] - boxes[:, :2]
    area = ops.absolute(sides[:, :1] * sides[:, 1:])
    column = b.iota(boxes.shape[0], FLOAT)[:, None] * b.constant([0, 1, 0, 1], FLOAT)
    return ops.select((area > 0) & (area < 1e38), boxes, column + b.constant([1e30, 0, 2e30, 1], FLOAT))
