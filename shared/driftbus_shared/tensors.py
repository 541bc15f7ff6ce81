"""A tensor's wire form: [form, shape, bytes], row-major and little-endian.

"f4" and "f2" are floats of four and two bytes. "i1" has a signed byte for each number, and then
one "f4" to multiply them by. In "f2z" and "i1z" the numbers' highest bytes are deflated, and follow
all other bytes. Those are mostly a few exponents, or the zeros of units that never fire.
"""

import math
import struct
import zlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Packed: TypeAlias = tuple[str, tuple[int, ...], bytes]

_DTYPES: dict[str, np.dtype[Any]] = {
    form: np.dtype(f"<{form[:2]}") for form in ("f4", "f2", "f2z", "i1", "i1z")
}
_LISTS = (list, tuple)
_STEP = struct.Struct("<f")
_LARGEST_STEP = 1e30
_DEFLATED_FROM = 128
"""Fewer numbers would not pay for the table of codes."""


def pack(tensor: NDArray[Any]) -> Packed:
    if tensor.dtype != np.float16:
        return "f4", tensor.shape, tensor.astype("<f4", copy=False).tobytes()
    data = tensor.astype("<f2", copy=False).tobytes()
    if tensor.size < _DEFLATED_FROM:
        return "f2", tensor.shape, data
    return "f2z", tensor.shape, data[::2] + _deflate(data[1::2])


def pack_change(tensor: NDArray[Any]) -> Packed:
    """In half precision, as whole steps of a 127th of the largest. A change is so much smaller
    than its weights that the next version's own rounding would lose most of a second byte."""
    if tensor.dtype != np.float16 or tensor.size <= _STEP.size:
        return pack(tensor)
    wide = tensor.astype(np.float32)
    step = float(np.abs(wide).max()) / 127 or 1.0
    data = np.rint(wide / step).astype(np.int8).tobytes()
    if tensor.size < _DEFLATED_FROM:
        return "i1", tensor.shape, data + _STEP.pack(step)
    return "i1z", tensor.shape, _STEP.pack(step) + _deflate(data)


def unpack(value: object) -> NDArray[Any]:
    """As float32. Every update and version passes here, so it is written for speed."""
    if isinstance(value, np.ndarray):
        return value
    form, shape, data = value if isinstance(value, _LISTS) and len(value) == 3 else (None,) * 3
    dtype = _DTYPES.get(form) if type(form) is str else None
    if dtype is None or type(data) is not bytes or not isinstance(shape, _LISTS) or len(shape) > 8:
        raise ValueError(f"expected a tensor: [one of {', '.join(_DTYPES)}; shape; bytes]")
    for size in shape:
        if type(size) is not int or size <= 0:
            raise ValueError("a tensor's shape must be positive integers")
    count, stepped = math.prod(shape), dtype.kind == "i"
    if form == "i1z":
        data = _inflate(data[_STEP.size :], count) + data[: _STEP.size]
    elif form == "f2z":
        high, low, data = _inflate(data[count:], count), data[:count], bytearray(2 * count)
        data[::2], data[1::2] = low, high
    if len(data) != count * dtype.itemsize + _STEP.size * stepped:
        raise ValueError("a tensor's bytes do not fill its shape")
    tensor = np.ndarray(shape, dtype, data).astype(np.float32)
    if stepped:
        (step,) = _STEP.unpack_from(data, count)
        if not 0 < step < _LARGEST_STEP:
            raise ValueError("a tensor's step is out of range")
        tensor *= step
    return tensor


def _deflate(data: bytes) -> bytes:
    """Huffman codes alone, since weights have no repeated runs worth searching for."""
    coder = zlib.compressobj(1, zlib.DEFLATED, -9, 6, zlib.Z_HUFFMAN_ONLY)
    return coder.compress(data) + coder.flush()


def _inflate(packed: bytes, count: int) -> bytes:
    """No Huffman code is shorter than a bit, so a small message cannot claim much memory."""
    try:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, 8 * len(packed) + 1)
    except zlib.error:
        data = b""
    if len(data) != count:
        raise ValueError("a tensor's bytes do not fill its shape")
    return data
