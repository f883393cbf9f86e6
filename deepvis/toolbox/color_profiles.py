"""Convert pixels from an embedded ICC profile to sRGB with Little CMS."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

# Variants of the sRGB profile differ from each other by rounding: on average, by fewer than this many of 255 levels.
SRGB_TOLERANCE = 0.5
# A profile whose output spans fewer of the 255 levels has corrupt tag data.
MIN_OUTPUT_RANGE = 64


class ColorProfile(NamedTuple):
    """A valid ICC profile other than sRGB.

    Attributes:
        data: The profile's bytes.
        convert_8_bit: Converts a Pillow image without alpha to sRGB: mode L to L, and RGB or CMYK to RGB.
    """

    data: bytes
    convert_8_bit: Callable[[Image.Image], Image.Image]


def load_color_profile(data: object, mode: str) -> ColorProfile | None:
    """Parse the embedded profile `data` for pixels of Pillow mode "L", "RGB" or "CMYK".

    Returns None if the pixels are to be used unchanged: the profile is absent, equivalent to sRGB, corrupt, or
    describes another color space than `mode`.
    """
    return _build_color_profile(data, mode) if isinstance(data, bytes) and data else None


def _make_test_chart(mode: str) -> Image.Image:
    """Make an image of one row that holds every gray level, or a regular grid of colors."""
    channel_count = Image.getmodebands(mode)
    levels = np.arange(0, 256, 1 if mode == "L" else 51, dtype=np.uint8)
    colors = np.stack(np.meshgrid(*[levels] * channel_count), axis=-1)
    return Image.frombytes(mode, (len(levels) ** channel_count, 1), colors.tobytes())


@lru_cache(maxsize=32)  # building a transform takes longer than decoding a small image
def _build_color_profile(data: bytes, mode: str) -> ColorProfile | None:
    # The optimized gray transform interpolates a coarse table, which is inaccurate in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        transform = ImageCms.buildTransform(BytesIO(data), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None
    chart = _make_test_chart(mode)
    converted = np.asarray(transform.apply(chart), dtype=int)
    is_srgb = mode != "CMYK" and np.abs(converted - np.atleast_3d(np.asarray(chart))).mean() < SRGB_TOLERANCE
    if is_srgb or np.ptp(converted) < MIN_OUTPUT_RANGE:
        return None
    if mode == "L":
        lookup_table = converted[0, :, 1].tolist()
        return ColorProfile(data, lambda image: image.point(lookup_table))
    return ColorProfile(data, transform.apply)


def convert_floats_to_srgb(colors: np.ndarray, profile: ColorProfile) -> np.ndarray:
    """Convert float32 gray, RGB or CMYK `colors` (H, W, C) in [0, 1] to sRGB: (H, W, 1) for gray, else (H, W, 3)."""
    import imagecodecs  # Pillow's binding of Little CMS is limited to 8 bits

    color_space = {1: "gray", 3: "rgb", 4: "cmyk"}[colors.shape[2]]
    if color_space == "cmyk":
        colors = 100 * colors  # Little CMS takes float ink coverage in percent
    srgb = imagecodecs.cms_profile("srgb")
    rgb = imagecodecs.cms_transform(colors, profile.data, srgb, colorspace=color_space, planar=False)
    rgb = rgb.reshape(*colors.shape[:2], 3)
    return (rgb[..., 1:2] if color_space == "gray" else rgb).clip(0, 1)


def convert_lab_to_srgb(lab: np.ndarray) -> np.ndarray:
    """Convert `lab` (H, W, 3), CIELAB with a D50 white point in the uint16 encoding of ICC version 4, to uint16 sRGB."""
    import imagecodecs

    lab_profile, srgb = imagecodecs.cms_profile("lab4"), imagecodecs.cms_profile("srgb")
    return imagecodecs.cms_transform(lab, lab_profile, srgb, colorspace="lab", planar=False)
