"""Byte-level writers for image files and metadata that the usual encoders refuse to produce."""

import struct
import zlib

import numpy as np

BYTE, ASCII, SHORT, LONG = 1, 2, 3, 4  # TIFF field types


def pack_tag(code, field_type, count, value):
    """Pack a little-endian TIFF or EXIF entry. `value` is an integer, an offset, or at most 4 bytes."""
    return struct.pack(
        "<HHI4s", code, field_type, count, value if isinstance(value, bytes) else value.to_bytes(4, "little")
    )


def pack_exif(*entries, entry_count=None):
    return b"II*\0\x08\0\0\0" + struct.pack("<H", entry_count or len(entries)) + b"".join(entries) + bytes(4)


def pack_tiff(data, width, height, tags):
    """Pack a TIFF of one strip. `tags` maps codes to an integer or to a pair of 16-bit integers."""
    tags = {256: width, 257: height, 258: 8, 262: 1, 273: 8, 279: len(data)} | tags
    entries = [
        pack_tag(code, SHORT, 2, struct.pack("<2H", *value))
        if isinstance(value, tuple)
        else pack_tag(code, LONG, 1, value)
        for code, value in sorted(tags.items())
        if value is not None
    ]
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + pack_exif(*entries)[8:]


def pack_bits(samples, bit_count):
    """Pack `samples` (H, W) with the most significant bit first, padding each row to whole bytes."""
    bits = (samples[..., None].astype(int) >> np.arange(bit_count)[::-1]) & 1
    return np.packbits(bits.reshape(len(samples), -1), axis=1).tobytes()


def pack_png_chunk(chunk_type, payload):
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", zlib.crc32(chunk_type + payload))


def pack_png(pixels, leading_chunks=b"", trailing_chunks=b""):
    """Pack uint8 or uint16 `pixels` (H, W, C) as a PNG, with extra chunks before and after the pixel data."""
    height, width, channel_count = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, (0, 4, 2, 6)[channel_count - 1])
    rows = b"".join(b"\0" + row.astype(f">u{pixels.itemsize}").tobytes() for row in pixels)
    chunks = [pack_png_chunk(b"IHDR", header), leading_chunks, pack_png_chunk(b"IDAT", zlib.compress(rows))]
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, trailing_chunks, pack_png_chunk(b"IEND", b"")])


def pack_cmyk_profile(cmyk_to_lab):
    """Pack an ICC version 2 profile whose lookup table samples the affine function `cmyk_to_lab` at its corners."""
    corners = np.indices((2,) * 4).reshape(4, -1).T
    table = ((cmyk_to_lab(corners) + np.array([0, 128, 128])) * [652.8, 256, 256]).round().astype(">u2").tobytes()
    identity_matrix, identity_curve = (65536 * np.eye(3)).astype(">i4").tobytes(), b"\0\0\xff\xff"
    lookup_table = b"mft2\0\0\0\0\x04\x03\x02\0" + identity_matrix + b"\0\x02\0\x02"
    lookup_table += 4 * identity_curve + table + 3 * identity_curve
    header = struct.pack(
        ">I4xI12s12x4s28x3i48x", 144 + len(lookup_table), 0x02100000, b"scnrCMYKLab ", b"acsp", 63190, 65536, 54061
    )
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup_table)) + lookup_table
