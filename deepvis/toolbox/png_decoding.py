"""Decode PNG files with libpng. Pillow would keep only the high byte of 16-bit color samples."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL.PngImagePlugin import PngStream

from .rasters import Raster, check_pixel_count, read_metadata_orientation

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_PROFILE_BYTES = 2**25
# libpng gets these chunks only, so corrupt metadata cannot make it warn or fail.
_PIXEL_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")


def _iterate_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type, and the whole chunk: length, type, payload and CRC."""
    offset, chunk_type = len(PNG_SIGNATURE), b""
    while offset + 8 <= len(data) and chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        yield chunk_type, memoryview(data)[offset : offset + length + 12]
        offset += length + 12


def _parse_metadata_chunk(chunk_type: bytes, payload: bytes) -> dict:
    """Return an ICC, EXIF or text chunk's entries, keyed as in Pillow's `Image.info`. A corrupt chunk has none."""
    with suppress(ValueError, SyntaxError, IndexError, zlib.error):
        if chunk_type == b"iCCP":
            compressed = payload.partition(b"\0")[2][1:]  # follows the profile's name and the compression method
            return {"icc_profile": zlib.decompressobj().decompress(compressed, MAX_PROFILE_BYTES)}
        stream = PngStream(BytesIO(payload))
        stream.call(chunk_type, 0, len(payload))
        return stream.im_info
    return {}


def decode_png(data: bytes) -> Raster:
    """Decode the bytes of a PNG file to uint8 or uint16 pixels. Palettes and tRNS transparency are expanded."""
    import imagecodecs

    pixel_chunks: list[memoryview] = []
    metadata: dict = {}
    for chunk_type, chunk in _iterate_chunks(data):
        if chunk_type == b"IHDR" and len(chunk) >= 16:
            check_pixel_count(*struct.unpack_from(">II", chunk, 8))
        if chunk_type == b"fdAT" or (chunk_type == b"acTL" and int.from_bytes(chunk[8:12], signed=True) > 1):
            raise ValueError("it is an animation of several frames; save each frame as its own file")
        if chunk_type in _PIXEL_CHUNK_TYPES:
            pixel_chunks.append(chunk)
        elif chunk_type in (b"iCCP", b"eXIf", b"tEXt", b"zTXt", b"iTXt"):  # libpng's binding returns no EXIF
            metadata |= _parse_metadata_chunk(chunk_type, bytes(chunk[8:-4]))
    try:
        pixels = np.atleast_3d(imagecodecs.png_decode(b"".join([PNG_SIGNATURE, *pixel_chunks])))
    except imagecodecs.PngError as error:
        raise ValueError(f"the PNG data is truncated or corrupt ({error})") from error
    orientation = read_metadata_orientation(metadata) if metadata else 1
    return Raster(pixels, np.iinfo(pixels.dtype).max, orientation, metadata.get("icc_profile"))
