"""Streaming safetensors encoding and decoding.

The safetensors library cannot replace this. It refuses a header of over 100 MB, which the checkpoint
of a large population has, and it needs a contiguous copy of every strided array.
"""

import json
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError

_DTYPES = {"bool": "BOOL"} | {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}
_NUMPY_DTYPES = {code: name for name, code in _DTYPES.items()}


def encode_safetensors(arrays: dict[str, Array], metadata: dict[str, str]) -> Iterator[bytes]:
    """Yield the bytes of a file of ``arrays`` and ``metadata``, without copying whole arrays."""
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))  # Keeps them aligned.
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        array, start, end = arrays[name], end, end + arrays[name].nbytes
        if str(array.dtype) not in _DTYPES:
            raise ConfigError(f"{name} holds {array.dtype}; only real numbers can be stored")
        kind = _DTYPES[str(array.dtype)]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield from iterate_chunks(arrays[name])


def decode_safetensors(file: BinaryIO, file_size: int) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and metadata of ``file``. Raise ValueError if they exceed ``file_size``."""
    data_start = 8 + int.from_bytes(file.read(8), "little")
    if data_start > file_size:
        raise ValueError("the header is truncated")
    header = dict(json.loads(file.read(data_start - 8)))
    metadata, arrays = header.pop("__metadata__"), {}
    for name, entry in sorted(header.items()):
        dtype, (start, end) = np.dtype(_NUMPY_DTYPES[entry["dtype"]]), entry["data_offsets"]
        byte_count = math.prod(map(int, entry["shape"])) * dtype.itemsize
        if not 0 <= start <= start + byte_count == end <= file_size - data_start:
            raise ValueError(f"{name} is out of bounds")
        arrays[name] = np.empty(entry["shape"], dtype)
        file.seek(data_start + start)
        file.readinto(arrays[name].reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
    return arrays, metadata


def iterate_chunks(array: Array) -> Iterator[bytes]:
    """Yield the bytes of ``array`` in C order, whatever its memory layout."""
    flags: Any = "external_loop", "buffered", "zerosize_ok", "refs_ok"
    for chunk in np.nditer(array, flags, order="C", buffersize=2**16):
        yield np.asarray(chunk).tobytes()
