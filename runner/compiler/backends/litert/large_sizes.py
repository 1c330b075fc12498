"""Arithmetic on sizes that may pass 2^31, such as a length in microseconds or the square of an area.

Sizes are computed in int32. Sums and products that wrap on the way to an axis's length still end right, but a quotient,
an extreme, or a number that the model goes on to use does not.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable

from runner.compiler.backends.litert.legalize.integers import FORMS
from runner.compiler.ir import INT64, Builder, Dim, Shape, Value, ops, sizes
from runner.compiler.ir.sizes import Call, Expr, Monomial

_SMALL_FACTOR = 8
"""This many times a tensor's size passes 2^31 only if the tensor holds a GiB of floats."""


def may_overflow(size: Dim, shapes: Iterable[Shape]) -> bool:
    """Whether a size can leave int32 while tensors of these shapes are of a size that fits in memory."""
    if not isinstance(size, Expr):
        return abs(size) > sizes.LARGEST
    for atoms, factor in size.terms.items():
        calls = (atom for atom in atoms if isinstance(atom, Call))
        if any(may_overflow(operand, shapes) for call in calls for operand in call.operands):
            return True
        if len(atoms) < 2 and abs(factor) <= (_SMALL_FACTOR if atoms else sizes.LARGEST):
            continue
        if not any(_counts_elements(atoms, factor, shape) for shape in shapes):
            return True
    return False


def _counts_elements(atoms: Monomial, factor: int, shape: Shape) -> bool:
    count, wanted = sizes.product(shape), Counter(atoms)
    terms = count.terms.items() if isinstance(count, Expr) else ()
    return any(wanted <= Counter(have) and abs(factor) <= _SMALL_FACTOR * times for have, times in terms)


def in_int64(b: Builder, size: Dim, small: Callable[[Expr], Value | None]) -> Value:
    """The size as one int64 element. `small` gives the parts that int32 holds, and None for the others."""
    if isinstance(size, int):
        return b.constant([(size + 2**63) % 2**64 - 2**63], INT64)
    if (value := small(size)) is not None:
        return ops.cast(value, INT64)
    if not isinstance(call := size.atom, Call):
        terms = ([*(atom.size for atom in atoms), factor] for atoms, factor in size.ordered())
        return functools.reduce(
            ops.add, (functools.reduce(ops.mul, (in_int64(b, part, small) for part in term)) for term in terms)
        )
    parts = [in_int64(b, operand, small) for operand in call.operands]
    if call.function == "floor_div":
        top, bottom = parts
        is_zero = ops.equal(bottom, 0)
        return ops.select(is_zero, 0, FORMS[ops.floor_div](top, ops.select(is_zero, 1, bottom)))
    extreme = functools.reduce(ops.minimum if call.function == "min" else ops.maximum, parts)
    return extreme * ops.minimum(functools.reduce(ops.minimum, parts), 1) if call.function == "broadcast" else extreme
