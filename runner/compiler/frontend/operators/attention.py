"""Attention and rotary embeddings, in the standard's form and in parts that onnxruntime's own forms share."""

from __future__ import annotations

import math
from typing import NamedTuple

from runner.compiler.frontend.registry import lowers
from runner.compiler.ir import BOOL, INT32, Dim, GraphError, Operand, Value, ops, sizes


def split_heads(x: Value, heads: int) -> Value:
    """`[batch, length, heads * width]` as `[batch, heads, length, width]`. A tensor of rank 4 is that already."""
    if x.rank == 4:
        return x
    if heads < 1:
        raise GraphError("an input of rank 3 needs the number of heads")
    return ops.transpose(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    batch, heads, length, width = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def after_past(past: Value | None, new: Value) -> Value:
    return new if past is None else ops.concat([past, new], 2)


def grouped_product(a: Value, b: Value) -> Value:
    """`a @ b`, where neighbouring heads of `a` share a head of `b`. They become rows, so `b` is never repeated."""
    (batch, heads, rows, inner), groups = a.shape, b.shape[1]
    product = ops.reshape(a, (batch, groups, heads // groups * rows, inner)) @ b
    return ops.reshape(product, (batch, heads, rows, b.shape[3]))


def scaled_scores(query: Value, key: Value, scale: float | None) -> Value:
    if scale is None:
        query = query / ops.sqrt(ops.cast(query.builder.sizes(query.shape[3]), query.dtype))
    return grouped_product(query if scale is None else query * scale, ops.swap_last(key))


def soft_capped(scores: Value, cap: float) -> Value:
    return ops.tanh(scores * (1 / cap)) * cap if cap > 0 else scores


def per_row(vector: Value) -> Value:
    """A number for each row of the batch, shaped to meet the scores."""
    return ops.cast(ops.reshape(vector, (vector.size, 1, 1, 1)), INT32)


def key_distances(scores: Value, offset: Operand) -> Value:
    """How far each key lies ahead of each query, when `offset` keys come before the first query."""
    b = scores.builder
    return b.iota(scores.shape[3], INT32) - (b.iota(scores.shape[2], INT32)[:, None] + offset)


def masked(bias: Value, allowed: Value, fill: float = -math.inf) -> Value:
    return ops.select(allowed, bias, fill)


def _mask_bias(mask: Value, scores: Value) -> Value:
    b, total = scores.builder, scores.shape[3]
    bias = masked(b.constant(0, scores.dtype), mask) if mask.dtype == BOOL else ops.cast(mask, scores.dtype)
    if not bias.rank:
        return bias
    b.equalities.append((bias.shape[-1], total, False))
    # A short mask hides the keys that it does not reach.
    return ops.reshape(ops.pad_axis(bias, -1, 0, total - bias.shape[-1], -math.inf), (*bias.shape[:-1], total))


@lowers("Attention", since=23)
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Value, ...]:
    b = query.builder
    keys = after_past(past_key, split_heads(key, kv_num_heads))
    values = after_past(past_value, split_heads(value, kv_num_heads))
    scores = scaled_scores(split_heads(query, q_num_heads), keys, scale)
    capped = soft_capped(scores, softcap)

    bias = b.constant(0, scores.dtype) if mask is None else _mask_bias(mask, scores)
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        offset = per_row(lengths) - scores.shape[2]
        bias = masked(bias, b.iota(scores.shape[3], INT32) < per_row(lengths))
    if is_causal or right_window_size >= 0:
        bias = masked(
            bias, key_distances(scores, offset) <= (0 if is_causal else min(right_window_size, sizes.LARGEST))
        )
    if left_window_size >= 0:
        bias = masked(bias, key_distances(scores, offset) >= -min(left_window_size, sizes.LARGEST))

    # A query that may see no key gives zeros, where a softmax would give NaN.
    seeing = b.constant(True)
    if bias.rank and (mask is not None or lengths is not None or left_window_size >= 0):
        seeing = ops.reduce_max(bias, -1) > -math.inf
    weights = ops.softmax(capped + ops.select(seeing, bias, 0))
    kept = ops.cast(seeing, scores.dtype)
    y = grouped_product(weights, ops.cast(values, scores.dtype)) * kept
    stages = scores, capped, capped + bias, weights * kept
    return y if query.rank == 4 else merge_heads(y), keys, values, stages[qk_matmul_output_mode]


def rotated(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turn pairs of the first features. The angles have one entry for each pair, and otherwise broadcast."""
    pairs = cos.shape[-1]
    turned, rest = ops.split(x, [2 * pairs, x.shape[-1] - 2 * pairs], -1)
    if interleaved:
        first, second = ops.split(ops.reshape(turned, (*x.shape[:-1], pairs, 2)), 2, -1)
        cos, sin = (ops.repeat(part, 2, -1, each=True) for part in (cos, sin))
        signs = ops.repeat(x.builder.constant([-1, 1], x.dtype), pairs, 0, each=False)
        partners, sin = ops.reshape(ops.concat([second, first], -1), turned.shape), sin * signs
    else:
        partners = ops.concat(ops.split(turned, 2, -1)[::-1], -1)
        cos, sin = ops.concat([cos, cos], -1), ops.concat([-sin, sin], -1)
    return ops.concat([turned * cos + partners * sin, rest], -1)


class Angles(NamedTuple):
    """Each is `[batch, length, pairs]`, where the batch may be 1."""

    cos: Value
    sin: Value

    @classmethod
    def at(cls, cos: Value, sin: Value, positions: Value) -> Angles:
        return cls(ops.gather(cos, positions), ops.gather(sin, positions))

    def turn(self, x: Value, width: Dim, interleaved: int) -> Value:
        """Rotate heads of this width, in either layout that `split_heads` takes."""
        heads = x if x.rank == 4 else ops.reshape(x, (*x.shape[:2], x.shape[2] // width, width))
        cos, sin = (ops.unsqueeze(part, 1 if x.rank == 4 else 2) for part in self)
        return ops.reshape(rotated(heads, cos, sin, interleaved), x.shape)


@lowers("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    width = split_heads(x, num_heads).shape[3]
    x.builder.unify(2 * cos.shape[-1], rotary_embedding_dim or width)
    return (Angles(cos, sin) if positions is None else Angles.at(cos, sin, positions)).turn(x, width, interleaved)
