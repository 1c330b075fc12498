"""The arrays of `-cind`, turned from onnx2tf's layout and range into samples as the ONNX model takes them."""

import ast
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.errors import UsageError
from runner.onnx2tf.request import Request
from runner.onnx2tf.shapes import input_named
from runner.sources.model import Array, EditableModel


def write_samples(path: Path, model: EditableModel, request: Request, channels_last: Collection[str]) -> list[str]:
    """Write a `.npz`, a row at a time, and give the inputs that it leaves out."""
    names = [info.name for info in model.inputs]
    left = list(names)
    with zipfile.ZipFile(path, "w") as archive:
        for group in request["custom_input_op_name_np_data_path"]:
            if len(group) not in (2, 4):
                raise UsageError(f"-cind takes NAME FILE.npy, or NAME FILE.npy MEAN STD, not {len(group)} items.")
            name = input_named(str(group[0]), names, "-cind")
            if name not in left:
                raise UsageError(f"-cind is given twice for {name!r}.")
            left.remove(name)
            stored = _read(group[1])
            mean, std = group[2:] or (request["quant_norm_mean"], request["quant_norm_std"])
            shape = model.shape(name) or []
            _check_shape(name, stored, shape, name in channels_last)
            arrays = [stored, _numbers(mean, 0, stored, "mean"), _numbers(std, 1, stored, "std")]
            if name in channels_last:
                arrays = [np.moveaxis(array, -1, 1 - len(shape)) for array in arrays]
            # A mean or a std, even of 0 and 1, says that whole numbers such as pixels are meant as floats.
            is_float = (mean is not None or std is not None) and getattr(model.dtype(name), "kind", "") == "f"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _write_normalized(file, *arrays, is_float=is_float)
    return left


def _write_normalized(file: Any, values: Array, mean: Array, std: Array, *, is_float: bool) -> None:
    if not np.all(std):
        raise UsageError("A std given to -cind holds a zero.")
    is_scaled = bool(np.any(mean)) or not all(np.all(row == 1) for row in np.atleast_1d(std))
    dtype = np.dtype(np.float32) if is_scaled or (is_float and values.dtype.kind != "f") else values.dtype
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": values.shape})
    for row, row_mean, row_std in zip(*map(np.atleast_1d, (values, mean, std)), strict=True):
        file.write(np.asarray((row - row_mean) / row_std if is_scaled else row, dtype).tobytes())


def _read(source: Any) -> Array:
    try:
        stored = source if isinstance(source, np.ndarray) else np.lib.format.open_memmap(source, "r")
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}.") from error
    except (ValueError, TypeError, EOFError) as error:
        raise UsageError(f"{source} is not a whole .npy file of numbers.") from error
    if stored.dtype.kind not in "biuf":
        raise UsageError(f"{source} holds {stored.dtype.name}, not numbers.")
    return np.asarray(stored)


def _check_shape(name: str, stored: Array, shape: Sequence[int | None], is_moved: bool) -> None:
    """Other layouts are checked when the samples are read, but in the ONNX model's terms."""
    if not is_moved:
        return
    expected = [*shape[2:], shape[1]]
    found = stored.shape[-len(expected) :]
    if stored.ndim - len(shape) not in (0, 1) or any(a not in (None, b) for a, b in zip(expected, found, strict=True)):
        sizes = ", ".join(str(size or "any") for size in expected)
        raise UsageError(f"-cind for {name!r} has shape {list(stored.shape)}. Expected channels-last: [n, {sizes}].")


def _numbers(written: Any, default: float, stored: Array, label: str) -> Array:
    try:
        value = ast.literal_eval(written.strip()) if isinstance(written, str) else written
        numbers = np.asarray(default if value is None else value, np.float32)
        return np.broadcast_to(numbers.reshape(()) if numbers.size == 1 else numbers, stored.shape)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise UsageError(
            f"The {label} {written!r} is not numbers that fit data of shape {list(stored.shape)}."
        ) from None
