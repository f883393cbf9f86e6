"""Normalize decoded pixels of any format: apply the orientation, reduce large images, and convert to sRGB."""

import math
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from .color_profiles import ColorProfile, convert_floats_to_srgb, load_color_profile

MAX_PIXEL_COUNT = 178_956_970  # Pillow's default limit, applied to every format

_TRANSPOSE_METHODS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Raster(NamedTuple):
    """Decoded pixels and the metadata needed to interpret them.

    A normalized raster is gray or sRGB, and has the default `orientation`, `icc_profile` and `is_cmyk`.

    Attributes:
        pixels: (H, W, C) gray, RGB or CMYK channels, optionally followed by one channel of unassociated alpha.
        white_level: The full-scale sample value, or None if the sample type defines none (float, signed, 32-bit).
        orientation: The EXIF orientation, 1 to 8.
        icc_profile: The embedded profile as the decoder returned it, which may be corrupt.
        is_cmyk: Whether the first four channels are inks.
    """

    pixels: np.ndarray
    white_level: float | None
    orientation: int = 1
    icc_profile: object = None
    is_cmyk: bool = False

    @property
    def color_mode(self) -> str:
        """The Pillow mode of the channels without alpha."""
        return "CMYK" if self.is_cmyk else "RGB" if self.pixels.shape[2] >= 3 else "L"

    def split_alpha(self) -> list[np.ndarray]:
        """Return views of the colors (H, W, 1, 3 or 4) and of the alpha channel (H, W, 0 or 1)."""
        return np.split(self.pixels, [Image.getmodebands(self.color_mode)], axis=2)


def check_pixel_count(width: int, height: int) -> None:
    """Raise ValueError if an image of this size exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise ValueError(f"image size {width} x {height} exceeds limit of {MAX_PIXEL_COUNT} pixels")


def get_white_level(samples: np.ndarray, declared_level: float | None) -> float:
    """Return `declared_level`, or without one the maximum of `samples` and 1."""
    return declared_level or float(samples.max(initial=1))


def parse_orientation(value: object) -> int:
    """Return the orientation, 1 to 8, in a tag's `value` of any TIFF type. An invalid value gives 1."""
    if not value:
        return 1
    if isinstance(value, bytes | tuple):
        value = value[0]
    return next((orientation for orientation in _TRANSPOSE_METHODS if value in (orientation, str(orientation))), 1)


def read_orientation(image: Image.Image) -> int:
    """Return the orientation in the EXIF or XMP metadata of a loaded `image`, or 1 if there is no readable one."""
    # ImageOps.exif_transpose also serializes the EXIF block, which fails if any tag has the wrong type.
    try:
        exif = image.getexif()
        if not exif and image.info.get("exif"):
            exif = Image.Exif()
            exif.load(image.info["exif"] + bytes(4096))  # Pillow drops a truncated tag list unless it is padded
        return parse_orientation(exif.get(ExifTags.Base.Orientation))
    except Exception:  # Pillow has no single exception type for corrupt metadata
        return 1


def read_metadata_orientation(metadata: dict) -> int:
    """Return the orientation in EXIF or XMP blocks that are keyed as in Pillow's `Image.info`."""
    image = Image.Image()
    image.info = metadata
    return read_orientation(image)


def _orient_array(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return an upright view of `pixels` (H, W, C)."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _compute_block_size(size: tuple[int, ...], max_side: float) -> int:
    """Compute the factor of a fast box reduction that keeps the longer side at 3 * `max_side` or more."""
    return max(1, int(max(size) / (3 * max_side)))


def _resize_to_max_side(image: Image.Image, max_side: float) -> Image.Image:
    """Resize as `images.shrink` would, so that a color transform runs on the final pixels only."""
    if (scale := max_side / max(image.size)) >= 1:
        return image
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def _normalize_8_bit_image(
    image: Image.Image, orientation: int, profile: ColorProfile | None, max_side: float
) -> Raster:
    """Normalize an `image` of mode L, LA, RGB, RGBA or CMYK."""
    if orientation != 1:
        image = image.transpose(_TRANSPOSE_METHODS[orientation])
    if profile:
        image = _resize_to_max_side(image, max_side)
        if image.mode.endswith("A"):
            alpha = image.getchannel("A")
            image = profile.convert_8_bit(image.convert(image.mode.removesuffix("A")))
            image.putalpha(alpha)
        else:
            image = profile.convert_8_bit(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if (block_size := _compute_block_size(image.size, max_side)) > 1:
        image = image.reduce(block_size)
    return Raster(np.atleast_3d(np.array(image)), 255)


def _apply_float_profile(raster: Raster, profile: ColorProfile, max_side: float) -> Raster:
    """Resize `raster` and convert it to sRGB in float32, keeping the scale of its values."""
    white_level = get_white_level(raster.split_alpha()[0], raster.white_level)
    channels = (Image.fromarray(channel.astype(np.float32)) for channel in np.moveaxis(raster.pixels, 2, 0))
    resized = np.dstack([np.asarray(_resize_to_max_side(channel, max_side)) for channel in channels])
    colors, alpha = raster._replace(pixels=resized).split_alpha()
    colors = white_level * convert_floats_to_srgb((colors / white_level).clip(0, 1), profile)
    alpha = alpha.clip(0, raster.split_alpha()[1].max(initial=0))  # bicubic resizing overshoots
    return Raster(np.dstack([colors, alpha]), raster.white_level)


def _fits_mode_i_or_f(pixels: np.ndarray) -> bool:
    """Return whether Pillow can reduce one channel of `pixels`: its mode I holds signed 32-bit integers."""
    return pixels.dtype.name in ("int16", "int32", "float32") or (pixels.dtype == np.uint32 and pixels.max() < 2**31)


def normalize_raster(raster: Raster, max_side: float) -> Raster:
    """Return `raster` upright and in sRGB. A large one may be reduced, to a longer side of `max_side` or more."""
    pixels, profile = raster.pixels, load_color_profile(raster.icc_profile, raster.color_mode)
    height, width, channel_count = pixels.shape
    block_size = _compute_block_size((width, height), max_side)
    if pixels.dtype == np.uint8 and channel_count <= 4 and (profile or raster.is_cmyk or block_size > 1):
        mode = "CMYK" if raster.is_cmyk else ("L", "LA", "RGB", "RGBA")[channel_count - 1]
        image = Image.frombytes(mode, (width, height), np.ascontiguousarray(pixels).data)
        return _normalize_8_bit_image(image, raster.orientation, profile, max_side)

    pixels = _orient_array(pixels, raster.orientation)
    upright = raster._replace(pixels=pixels)
    if profile and np.isfinite(pixels).all():  # the transform would hide NaN, which the caller rejects
        return _apply_float_profile(upright, profile, max_side)
    if raster.is_cmyk:
        inks, alpha = upright.split_alpha()
        white_level = get_white_level(inks, raster.white_level)
        transmittance = 1 - inks.astype(np.float32) / white_level
        pixels = np.dstack([white_level * transmittance[..., :3] * transmittance[..., 3:], alpha])
    elif block_size > 1 and channel_count == 1 and _fits_mode_i_or_f(pixels):
        pixels = np.atleast_3d(np.array(Image.fromarray(pixels[..., 0]).reduce(block_size)))
    return Raster(pixels, raster.white_level)


def load_image_profile(image: Image.Image) -> ColorProfile | None:
    """Return `load_color_profile` of the profile embedded in a Pillow `image`."""
    if not (data := image.info.get("icc_profile")) or image.mode == "LAB":
        return None
    is_gray = Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA")
    return load_color_profile(data, "CMYK" if image.mode == "CMYK" else "L" if is_gray else "RGB")


def _make_wide_gray_raster(image: Image.Image) -> Raster:
    """Make a raster from an `image` of mode I, I;16 or F, including what Pillow leaves in its metadata."""
    pixels = np.atleast_3d(np.array(image))
    # Pillow scales a PGM of more than 8 bits to 16 bits, and stores it in mode I.
    white_level = 65535 if ";16" in image.mode or (image.mode, image.format) == ("I", "PPM") else None
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        pixels = pixels.dtype.type(get_white_level(pixels, white_level)) - pixels
    if white_level and "transparency" in image.info:
        pixels = np.dstack([pixels, np.uint16(white_level) * (pixels != image.info["transparency"])])
    return Raster(pixels, white_level, read_orientation(image), image.info.get("icc_profile"))


def normalize_pillow_image(image: Image.Image, max_side: float = math.inf) -> Raster:
    """Return the pixels of `image`, which is not modified, as `normalize_raster` does."""
    image.load()  # applies and removes a TIFF's orientation tag
    if image.mode.startswith(("I", "F")):
        return normalize_raster(_make_wide_gray_raster(image), max_side)
    orientation, profile = read_orientation(image), load_image_profile(image)
    if image.mode in ("1", "L", "LA", "La"):
        mode = "LA" if image.has_transparency_data else "L"
    else:
        mode = "CMYK" if image.mode == "CMYK" else "RGBA" if image.has_transparency_data else "RGB"
    return _normalize_8_bit_image(image if image.mode == mode else image.convert(mode), orientation, profile, max_side)
