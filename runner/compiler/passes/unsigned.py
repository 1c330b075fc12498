"""uint64 on int64 kernels. Most operations give the same bits; these are the ones for which the top bit matters."""

import numpy as np

from runner.compiler.ir import INT64, Value, ops
from runner.compiler.ir.rewrite import Result, Site
from runner.compiler.passes.operand_limits import computed_in

UINT64 = np.dtype("uint64")
_TOP_BIT = -(2**63)
_ORDERING = (
    *(ops.less, ops.less_equal, ops.maximum, ops.minimum),
    *(ops.reduce_max, ops.reduce_min, ops.argmax, ops.top_k, ops.max_pool),
)


def power_of_two(exponent: Value) -> Value:
    return ops.gather(exponent.builder.constant(np.left_shift(1, np.arange(64, dtype=INT64))), exponent)


def _signed(x: Value) -> Value:
    return ops.cast(x, INT64)


def _flipped(x: Value) -> Value:
    """With the top bit flipped, signed order is unsigned order."""
    return _signed(x) + _TOP_BIT


def _quotient(a: Value, b: Value) -> Value:
    """Dividing half of `a` leaves the quotient short by at most 1. A divisor with its top bit set fits at most once."""
    half = ops.select(a < 0, _flipped(a // 2), a // 2)
    rough = ops.select(b < 0, 0, half // b * 2)
    return rough + ops.cast(_flipped(a - rough * b) >= _flipped(b), INT64)


def as_signed(site: Site) -> Result:
    """The node, whose operands are uint64, in int64."""
    if site.prim in _ORDERING or site.attrs.get("reduction") in ("max", "min"):
        return computed_in(site, _flipped, _flipped)
    if site.prim in (ops.absolute, ops.sign):
        (x,) = site.inputs
        return x if site.prim is ops.absolute else ops.cast(~ops.equal(_signed(x), 0), UINT64)
    if site.prim is ops.reduce_mean:
        return site.decomposed()
    if site.prim not in (ops.shift_right, ops.div, ops.floor_div, ops.mod):
        return computed_in(site, _signed)
    a, b = map(_signed, site.inputs)
    quotient = _quotient(a, power_of_two(b) if site.prim is ops.shift_right else b)
    return ops.cast(a - quotient * b if site.prim is ops.mod else quotient, UINT64)
