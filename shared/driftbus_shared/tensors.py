"""The wire form of tensors: [form, shape, bytes], row-major and little-endian.

"f4" and "f2" are floats of four and two bytes. The other forms are raw deflate streams:

- "f2z" and "f4z" have each float's lowest byte, then each one's next, and so on. The highest hold
  few different exponents.
- "i1z" has the largest size in each tensor as an "f2", and then each number as a signed byte, in
  127ths of that. Units that never fire give many zeros.

A model's tensors travel together as "f2z" or "i1z", with a map of their shapes by name. For the
built-in MLP, a list of its layers' widths stands for that map.
"""

import math
import zlib
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftbus_shared.spec import mlp_shapes

_Array: TypeAlias = NDArray[Any]
_Shape: TypeAlias = tuple[int, ...]

_WIDTHS = {"f2": 2, "f4": 4}
_LISTS = (list, tuple)
_STEPS = 127
_UNFILLED = "a tensor's bytes do not fill its shape"


def pack(tensor: _Array) -> tuple[str, _Shape, bytes]:
    form = "f2" if tensor.dtype == np.float16 else "f4"
    return form, tensor.shape, tensor.astype(f"<{form}", copy=False).tobytes()


def pack_deflated(tensor: _Array, form: str) -> tuple[str, _Shape, bytes]:
    data, width = tensor.astype(f"<{form}", copy=False).tobytes(), _WIDTHS[form]
    return f"{form}z", tensor.shape, _deflate(*[data[at::width] for at in range(width)])


def pack_weights(weights: Mapping[str, _Array]) -> object:
    """One by one, unless all are in half precision."""
    if {tensor.dtype.char for tensor in weights.values()} != {"e"}:
        return {name: pack(tensor) for name, tensor in weights.items()}
    form, _, data = pack_deflated(np.concatenate(list(weights.values()), axis=None), "f2")
    return form, _layout(weights), data


def pack_change(change: Mapping[str, _Array]) -> object:
    """In half precision, a byte for each weight. A change is so much smaller than its weights that
    the next version's own rounding would lose most of a second byte."""
    if {tensor.dtype.char for tensor in change.values()} != {"e"}:
        return pack_weights(change)
    sizes = [tensor.size for tensor in change.values()]
    vector = np.concatenate(list(change.values()), axis=None, dtype=np.float32)
    largest = np.maximum.reduceat(np.abs(vector), [0, *accumulate(sizes[:-1])])
    steps = np.rint(vector * (_STEPS / np.maximum(largest, 1e-30)).repeat(sizes))
    data = _deflate(largest.astype("<f2").tobytes() + steps.astype(np.int8).tobytes())
    return "i1z", _layout(change), data


def unpack(value: Any) -> _Array:
    """As float32."""
    match value:
        case np.ndarray():
            return value
        case ["f2" | "f4" | "f2z" | "f4z" as form, shape, bytes(data)]:
            return _numbers(form, [_size(shape)], data).reshape(shape)
    raise ValueError('expected a tensor: ["f2", "f4", "f2z" or "f4z", shape, bytes]')


def unpack_weights(value: object) -> dict[str, _Array]:
    match value:
        case dict() if all(type(name) is str for name in value):
            return {name: unpack(tensor) for name, tensor in value.items()}
        case [form, list(widths), data] if {*map(type, widths)} == {int}:
            return unpack_weights((form, mlp_shapes(*widths), data))
        case ["f2z" | "i1z" as form, dict(shapes), bytes(data)] if {*map(type, shapes)} == {str}:
            sizes = [_size(shape) for shape in shapes.values()]
            vector = _numbers(form, sizes, data)
            places = zip(shapes.items(), sizes, accumulate(sizes), strict=True)
            return {name: vector[end - n : end].reshape(shape) for (name, shape), n, end in places}
    raise ValueError('expected tensors by name, or ["f2z" or "i1z", shapes by name, bytes]')


def _layout(weights: Mapping[str, _Array]) -> object:
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    listed = [*shapes.values()]
    widths = [size for shape in (listed[0], *listed[1::2]) for size in shape[:1]]
    return widths if [*mlp_shapes(*widths).items()] == [*shapes.items()] else shapes


def _size(shape: object) -> int:
    if not isinstance(shape, _LISTS) or len(shape) > 8:
        raise ValueError("a tensor's shape must be a list of at most 8 sizes")
    for size in shape:
        if type(size) is not int or size <= 0:
            raise ValueError("a tensor's shape must be positive integers")
    return int(math.prod(shape))


def _numbers(form: str, sizes: list[int], data: bytes) -> _Array:
    count = sum(sizes)
    if form == "i1z":
        data = _inflate(data, 2 * len(sizes) + count)
        largest = np.frombuffer(data, "<f2", len(sizes)).astype(np.float32)
        if not np.isfinite(largest).all():
            raise ValueError("a tensor's size is not finite")
        return np.frombuffer(data[-count:], np.int8) * (largest / _STEPS).repeat(sizes)
    width = _WIDTHS[form[:2]]
    if form.endswith("z"):
        data = np.ndarray((width, count), np.uint8, _inflate(data, width * count)).T.tobytes()
    if len(data) != count * width:
        raise ValueError(_UNFILLED)
    return np.frombuffer(data, f"<{form[:2]}").astype(np.float32)


def _deflate(*blocks: bytes) -> bytes:
    """Huffman codes alone, and for each block its own. Weights have no runs worth searching for."""
    coder = zlib.compressobj(1, zlib.DEFLATED, -9, 6, zlib.Z_HUFFMAN_ONLY)
    packed = [coder.compress(block) + coder.flush(zlib.Z_BLOCK) for block in blocks[:-1]]
    return b"".join([*packed, coder.compress(blocks[-1]), coder.flush()])


def _inflate(packed: bytes, length: int) -> bytes:
    """No Huffman code is shorter than a bit, so a small message cannot claim much memory."""
    try:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, 8 * len(packed) + 1)
    except zlib.error:
        data = b""
    if len(data) != length:
        raise ValueError(_UNFILLED)
    return data
