"""Decode an image file with the library for its format, which its signature identifies, not its suffix.

TIFF is decoded by tifffile, PNG by libpng through imagecodecs, and every other format by Pillow.
"""

import math
import os
import re
from io import BytesIO
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from .png_decoding import PNG_SIGNATURE, decode_png
from .rasters import Raster, check_pixel_count, load_image_profile, normalize_pillow_image, normalize_raster

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in both byte orders
PILLOW_FORMATS = ("JPEG", "BMP", "GIF", "PPM", "WEBP", "AVIF")
FORMATS = ("PNG", "TIFF", *PILLOW_FORMATS)


def _disable_avif_exif(data: bytes) -> bytes:
    """Change the type of an AVIF file's EXIF item to one that libavif skips.

    A corrupt EXIF block makes libavif or Pillow reject the file, and AVIF stores its orientation outside that block.
    """
    return re.sub(rb"(infe\x02.{7})Exif", rb"\1skip", data, count=1, flags=re.DOTALL)


def _decode_with_pillow(file: BinaryIO, max_side: int, color: bool) -> Raster:
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except UnidentifiedImageError as error:
        cause = f"it is empty, corrupt, or in none of the formats {', '.join(FORMATS)} (convert HEIC to JPEG)"
        raise ValueError(cause) from error
    with image:
        check_pixel_count(*image.size)  # an application may have disabled Pillow's own limit
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO is a JPEG with preview images
            raise ValueError("it is an animation of several frames; save each frame as its own file")
        # JPEG can skip the detail that resizing would discard, and the chroma.
        if load_image_profile(image):  # needs the chroma; a smaller draft pays for that and for the transform
            width, height = (math.ceil(1.5 * max_side * side / max(image.size)) for side in image.size)
            image.draft("RGB", (width, height))
        else:
            image.info.pop("icc_profile", None)  # a mismatched gray profile must not apply to the gray draft
            image.draft("RGB" if color else "L", (2 * max_side, 2 * max_side))
        return normalize_pillow_image(image, max_side)


def decode_image_file(path: str | os.PathLike[str], max_side: int, color: bool) -> Raster:
    """Decode a file to a normalized raster: upright, and gray or sRGB.

    Args:
        path: A file in one of `FORMATS`, whatever its suffix.
        max_side: The size that the caller will resize to. A larger image may be reduced, but not below it.
        color: If False, the decoder may return gray for a color image.
    """
    with open(path, "rb") as file:  # noqa: PTH123 (constructing a Path is measurable for thumbnails)
        signature = file.peek(8)[:8]
        if signature == PNG_SIGNATURE:
            return normalize_raster(decode_png(file.read()), max_side)
        if signature.startswith(TIFF_SIGNATURES):
            from .tiff_decoding import decode_tiff  # only TIFF files pay for importing tifffile

            return normalize_raster(decode_tiff(file), max_side)
        if signature[4:] == b"ftyp":
            return _decode_with_pillow(BytesIO(_disable_avif_exif(file.read())), max_side, color)
        return _decode_with_pillow(file, max_side, color)
