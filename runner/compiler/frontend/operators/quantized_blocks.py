"""onnxruntime's operators for weights that are packed in blocks."""

from __future__ import annotations

import numpy as np

from runner.compiler.frontend.operators.quantized import real_values
from runner.compiler.frontend.registry import MICROSOFT, lowers
from runner.compiler.ir import FLOAT, INT32, Dim, GraphError, Value, ops, sizes
from runner.errors import UnsupportedError

_UINT8 = np.dtype("uint8")


def _unpacked(packed: Value, bits: int, length: Dim) -> Value:
    """The first `length` numbers of each row, which holds several to a byte, lowest bits first."""
    if packed.data is None:
        raise UnsupportedError("its packed weights must be constant. Export the model with them as initializers.")
    if bits not in (2, 4, 8):
        raise GraphError(f"weights of {bits} bits are not defined")
    numbers = packed.data[..., None] >> np.arange(0, 8, bits, dtype=_UINT8) & np.uint8(2**bits - 1)
    return packed.builder.constant(numbers.reshape(*numbers.shape[:-2], -1)[..., :length])


def _block_zeros(packed: Value | None, scales: Value, bits: int) -> Value:
    """The zero point of each block of unsigned weights. By default it is the middle of their range."""
    if packed is None:
        return scales.builder.constant(np.full(sizes.static(scales.shape), 1 << bits - 1, _UINT8))
    rows = ops.reshape(packed, (*scales.shape[:-1], -1))
    return rows if rows.is_float else _unpacked(rows, bits, scales.shape[-1])


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    blocks = sizes.ceil_div(K, block_size)
    scales, width = ops.reshape(scales, (N, blocks)), blocks * block_size
    q = _unpacked(ops.reshape(packed, (N, -1)), bits, width)
    zeros = _block_zeros(zeros, scales, bits)
    if groups is None and not zeros.is_float and scales.data is not None:
        x = ops.pad_axis(x, -1, 0, width - K)
        return ops.linear(x, ops.stored_weights(q, scales, zeros, bits, dynamic=True), bias)
    # No kernel takes reordered columns or fractional zero points.
    columns = x.builder.constant(np.arange(K) // block_size, INT32) if groups is None else groups[:K]
    zeros, scales = (ops.gather(ops.cast(part, FLOAT), columns, 1) for part in (zeros, scales))
    return ops.linear(x, (ops.cast(q[:, :K], FLOAT) - zeros) * scales, bias)


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if table.dtype == _UINT8:
        table, zeros = _unpacked(table, bits, table.shape[-1] * 8 // bits), _block_zeros(zeros, scales, bits)
    return ops.gather(real_values(table, scales, zeros, quantize_axis, block_size), indices, gather_axis, negative=True)
