"""The JSON messages between the marking process and a submission's process. Decoding runs no code of the sender's."""

import json
import math
from collections.abc import Callable
from typing import IO, Any

import torch

MAX_MESSAGE_BYTES = 2**24
MAX_TENSOR_ELEMENTS = 2**20
DTYPE_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
# "default" is each process's own default dtype, which a notebook may set.
DTYPES = {str(dtype): dtype for dtype in (getattr(torch, name) for name in DTYPE_NAMES)} | {"default": None}


def encode_value(value: Any, encode_reference: Callable[[Any], Any] = lambda value: None) -> Any:
    """Convert scalars, tensors, lists and tuples to JSON data. `encode_reference` converts any other object."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [encode_value(v, encode_reference) for v in value]}
    if isinstance(value, torch.Tensor):
        dtype = "default" if value.dtype == torch.get_default_dtype() else str(value.dtype)
        return {"tensor": value.flatten().tolist(), "shape": list(value.shape), "dtype": dtype}
    return {"reference": encode_reference(value)}


def decode_value(data: Any, decode_reference: Callable[[Any], Any] = lambda reference: object()) -> Any:
    """Invert `encode_value`. By default a reference becomes an object that equals nothing else."""
    match data:
        case None | int() | float() | str():
            return data
        case {"list": list(items)}:
            return [decode_value(item, decode_reference) for item in items]
        case {"tuple": list(items)}:
            return tuple(decode_value(item, decode_reference) for item in items)
        case {"tensor": list(values), "shape": list(shape), "dtype": str(dtype)} if dtype in DTYPES:
            # An empty tensor can have dimensions of any size.
            if math.prod(max(1, size) for size in shape) > MAX_TENSOR_ELEMENTS:
                raise ValueError(f"A tensor has more than {MAX_TENSOR_ELEMENTS} elements.")
            return torch.tensor(values, dtype=DTYPES[dtype] or torch.get_default_dtype()).reshape(shape)
        case {"reference": reference}:
            return decode_reference(reference)
    raise ValueError("The data is not an encoded value.")


def find_tensors(value: Any) -> list[torch.Tensor]:
    """Return the tensors in nested lists and tuples, in order."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in find_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def write_message(stream: IO[bytes], message: Any) -> None:
    stream.write(json.dumps(message).encode() + b"\n")
    stream.flush()


def read_message(stream: IO[bytes]) -> Any:
    """Read one line of JSON. Raise EOFError at the end of `stream`, and ValueError for an invalid or oversized line."""
    if not (line := stream.readline(MAX_MESSAGE_BYTES)):
        raise EOFError
    return json.loads(line)
