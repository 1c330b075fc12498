"""Keeps tensors that the data may leave empty away from the XNNPACK kernels that fail on them.

Each such axis gets one more element, which changes no result, and loses it again afterwards. Matrices that
may vanish along both axes, such as the scores of attention over selected points, are left as they are: copying them
would slow every run by about a third, and XNNPACK reports an error when they are empty.
"""

from __future__ import annotations

from collections.abc import Iterable

from runner.compiler.ir import Dim, Value, ops, sizes
from runner.compiler.ir.rewrite import Result, Rules, Site

rules = Rules()


def _may_vanish(length: Dim) -> bool:
    return any(symbol.low == 0 for symbol in sizes.symbols_in(length)) and not sizes.differ(length, 0)


def _is_quadratic(x: Value) -> bool:
    return x.rank > 1 and all(map(_may_vanish, x.shape[-2:]))


def _grown(x: Value, axes: Iterable[int]) -> Value:
    chosen = set(map(x.axis, axes))
    return ops.pad(x, [(0, int(axis in chosen and _may_vanish(n))) for axis, n in enumerate(x.shape)])


def _trimmed(site: Site, *inputs: Value) -> Value | None:
    if inputs == tuple(site.inputs):
        return None
    result = site.node.output
    return ops.strided_slice(site.again(*inputs)[0], (0,) * result.rank, result.shape)


@rules.on(ops.conv, ops.max_pool, ops.average_pool)
def some_batch(site: Site) -> Value | None:
    """With no images, these kernels leave their result's shape unset."""
    x, *rest = site.inputs
    return _trimmed(site, _grown(x, [0]), *rest)


@rules.on(ops.matmul)
def some_matrix(site: Site) -> Value | None:
    a, b = site.inputs
    if not a.is_float or any(map(_is_quadratic, (a, b, site.node.output))):
        return None
    depths = a.shape[-1], b.shape[-2]
    # The axis that is summed must grow on both sides or on neither.
    if all(map(_may_vanish, depths)):
        return _trimmed(site, _grown(a, [-2, -1]), _grown(b, [-2, -1]))
    return _trimmed(site, _grown(a, [-2]), _grown(b, [-1]))


@rules.on(ops.reduce_mean)
def mean_of_nothing(site: Site) -> Result:
    """It is 0 in onnxruntime, and NaN in LiteRT."""
    (x,), axes = site.inputs, site.attrs["axes"]
    return site.decomposed() if _may_vanish(sizes.product(x.shape[axis] for axis in axes)) else None


@rules.on(ops.softmax)
def some_classes(site: Site) -> Value | None:
    (x,) = site.inputs
    if not _may_vanish(x.shape[-1]) or _is_quadratic(x):
        return None
    return _trimmed(site, ops.pad_axis(x, -1, 0, 1, float("-inf")))
