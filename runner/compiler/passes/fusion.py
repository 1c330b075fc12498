"""Folds scales, shifts and padding into the layers beside them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from runner.compiler.ir import Array, Node, Value, ops
from runner.compiler.ir.primitive import inverse
from runner.compiler.ir.rewrite import Rules, Site
from runner.compiler.passes.algebra import by_constant, is_moderate
from runner.compiler.passes.exactness import may_round_differently

rules = Rules()
weight_rules = Rules()
"""These copy weights, so they are left out where memory matters more."""

_LAYERS = (ops.conv, ops.conv_transpose, ops.linear, ops.layer_norm)
_VIEWS = (ops.transpose, ops.reshape)


def _per_channel(constant: Array, channels: object) -> Array | None:
    """The constant as a vector over the last axis, if it varies along no other."""
    if isinstance(channels, int) and (constant.size == 1 or constant.size == constant.shape[-1] == channels):
        return np.broadcast_to(constant.ravel(), channels)
    return None


def _layer_behind(site: Site) -> tuple[Node, Array, Callable[[Value], Value]] | None:
    """For `y (op) constant`: the layer that makes `y`, the constant by channel, and the way from the layer to `y`."""
    y, constant = site.inputs[0], site.inputs[1].data
    if constant is None or y.shape != site.node.output.shape:
        return None
    views = []
    while view := site.sole(y, *_VIEWS):
        y = view.inputs[0]
        views.append(view)
        if constant.size > 1:
            if view.prim is ops.transpose:
                constant = constant.transpose(inverse(view.attrs["perm"]))
            elif y.rank and y.shape[-1] == view.output.shape[-1] == constant.shape[-1] == constant.size:
                constant = constant.reshape((1,) * (y.rank - 1) + (-1,))
            else:
                return None
    layer = site.sole(y, *_LAYERS)
    if not layer or layer.inputs[2].data is None or (vector := _per_channel(constant, y.shape[-1])) is None:
        return None

    def viewed(value: Value) -> Value:
        for view in reversed(views):
            value = view.prim.emit(value, **view.attrs)
        return value

    return layer, vector, viewed


def _relayer(site: Site, layer: Node, *inputs: Value) -> Value:
    site.builder.origin = layer.origin
    return layer.prim.emit(*inputs, **layer.attrs)


@rules.on(ops.add)
def shift_into_bias(site: Site) -> Value | None:
    if not (found := _layer_behind(site)):
        return None
    layer, shift, viewed = found
    x, weights, bias = layer.inputs
    return viewed(_relayer(site, layer, x, weights, bias + shift))


@weight_rules.on(ops.mul)
def scale_into_outputs(site: Site) -> Value | None:
    if not (found := _layer_behind(site)) or not may_round_differently(site):
        return None
    layer, scale, viewed = found
    x, weights, bias = layer.inputs
    if not _is_own(site, weights) or not np.isfinite(scale).all():
        return None
    return viewed(_relayer(site, layer, x, weights * scale.reshape(-1, *(1,) * (weights.rank - 1)), bias * scale))


def _is_own(site: Site, weights: Value) -> bool:
    """Changing weights that are shared would store them twice."""
    return weights.data is not None and (weights.data.size < 4096 or not site.graph.is_shared(weights.data))


@weight_rules.on(ops.conv, ops.linear)
def affine_into_inputs(site: Site) -> Value | None:
    """A scale before a layer goes into its weights. So does a shift, unless padding would then be shifted too."""
    x, weights, bias = site.inputs
    order = None
    if view := site.sole(x, ops.transpose):
        x, order = view.inputs[0], view.attrs["perm"]
    if weights.data is None or bias.data is None or not x.made_by(ops.add, ops.mul) or not _is_own(site, weights):
        return None
    groups, channels = site.attrs.get("groups", 1), site.inputs[0].shape[-1]

    def peeled(value: Value, prim: ops.Elementwise) -> tuple[Value, Array | None]:
        found = by_constant(site, value, prim)
        if not found or found[0].shape != value.shape or (data := found[1].data) is None:
            return value, None
        vector = _per_channel(data.transpose(order) if order and data.ndim else data, channels)
        return (value, None) if vector is None else (found[0], vector)

    matrix = weights.data
    x, shift = peeled(x, ops.add)
    x, scale = peeled(x, ops.mul)
    padded = any(pair != (0, 0) for pair in site.attrs.get("pads", ()))
    if scale is None and (shift is None or padded):
        return None
    if scale is not None and shift is not None and padded and not (scale.all() and is_moderate(shift / scale)):
        return None
    x = ops.transpose(x, order) if order else x
    if shift is not None and padded:
        x = x + shift / scale
    elif shift is not None:
        bias = bias + (matrix * ops.by_input_channel(shift, matrix, groups)).reshape(len(matrix), -1).sum(1)
    return site.again(x, weights if scale is None else weights * ops.by_input_channel(scale, matrix, groups), bias)[0]


@rules.on(ops.conv)
def pad_into_conv(site: Site) -> Value | None:
    x, order = site.inputs[0], tuple(range(site.inputs[0].rank))
    if view := x.made_by(ops.transpose):
        x, order = view.inputs[0], view.attrs["perm"]
    pad = x.made_by(ops.pad)
    if not pad or pad.attrs["mode"] != "constant" or pad.attrs["value"]:
        return None
    batch, *space, channels = (pad.attrs["pads"][axis] for axis in order)
    if batch != (0, 0) or channels != (0, 0):
        return None
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(space, site.attrs["pads"], strict=True))
    return site.again(ops.transpose(pad.inputs[0], order), *site.inputs[1:], pads=pads)[0]
