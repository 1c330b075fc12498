"""Keeps the work between 1-D convolutions in their 4-D form, so that no reshape comes between them."""

from __future__ import annotations

from typing import Any

from runner.compiler.ir import Value, ops
from runner.compiler.ir.rewrite import Rules, Site

rules = Rules()


def _is_squeezed_plane(x: Value) -> bool:
    node = x.made_by(ops.reshape)
    return node is not None and x.rank == 3 and node.inputs[0].shape == (x.shape[0], 1, *x.shape[1:])


def _lifted(name: str, item: Any) -> Any:
    if name in ("axis", "axes"):
        return item + (item > 0) if name == "axis" else tuple(axis + (axis > 0) for axis in item)
    return item


@rules.on()
def stay_in_plane(site: Site) -> Value | None:
    prim = site.prim
    if site.node.output.rank != 3 or not any(map(_is_squeezed_plane, site.inputs)):
        return None
    if not (isinstance(prim, ops.Elementwise | ops.Reduce) or prim in (ops.strided_slice, ops.concat, ops.pad)):
        return None
    attrs = {name: _lifted(name, item) for name, item in ops.with_whole_axes(site.attrs, 1).items()}
    return ops.squeeze(site.again(*(ops.unsqueeze(x, 1) if x.rank else x for x in site.inputs), **attrs)[0], 1)
