"""Convert an image file, array, tensor or PIL image to an upright float32 tensor of bounded size.

SIFT is invariant to the scale of the values, so only `read_colour` needs to know whether white is 1, 255 or 4095.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from .image_decoding import decode_image_file
from .isolation import is_tracing
from .rasters import get_white_level, load_image_profile, normalize_pillow_image

Pixels = np.ndarray | Tensor | Image.Image
ImageSource = str | os.PathLike[str] | Pixels


class UnreadableImageError(ValueError):
    """An image could not be read. The message names the image and the cause."""


def _convert_to_tensor(array: np.ndarray) -> Tensor:
    """Convert `array`, copying it unless it is contiguous, writable and in native byte order."""
    if array.dtype.kind not in "buif":
        raise UnreadableImageError(f"Pixels must be numbers, not {array.dtype}.")
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def luma(planes: Tensor) -> Tensor:
    """Compute the BT.601 luma (..., H, W) of RGB `planes` (..., 3, H, W)."""
    red, green, blue = planes.unbind(-3)
    return green.lerp(red, 0.299 / 0.886).lerp(blue, 0.114)  # this form is exact for equal channels


def to_planes(pixels: Pixels, colour: bool) -> Tensor:
    """Convert `pixels` to float32 RGB (3, H, W) if `colour`, else to grayscale (H, W).

    `pixels` is a PIL image, or has shape (H, W), (H, W, C) or (C, H, W) with C from 1 to 4; a last axis of at most 4
    is the channel axis. Values keep their scale, unless it is extreme. Alpha is composited over white, because a
    drawing may be black everywhere and have its shape in the alpha channel alone.
    """
    pixels = normalize_pillow_image(pixels).pixels if isinstance(pixels, Image.Image) else pixels
    image = pixels if isinstance(pixels, Tensor) else _convert_to_tensor(np.asarray(pixels))
    if image.ndim not in (2, 3) or not image.numel() or (image.ndim == 3 and min(image.shape[::2]) > 4):
        raise UnreadableImageError(f"An image is (H, W), (H, W, C) or (C, H, W) with C <= 4, not {tuple(image.shape)}.")
    channels = image[None] if image.ndim == 2 else image.permute(2, 0, 1) if image.shape[2] <= 4 else image
    planes = channels[: 3 if len(channels) >= 3 else 1].to(torch.float32, memory_format=torch.contiguous_format)
    if len(planes) == 3 and not colour:
        planes = luma(planes)[None]
    if len(channels) in (2, 4):
        alpha = channels[-1].float()
        opaque = alpha.amax()
        planes = torch.maximum(opaque, planes.amax()).lerp(planes, alpha / opaque.clamp(min=1e-30))
    peak = planes.detach().abs().amax((0, 1, 2))
    if is_tracing():  # a traced graph cannot branch on a value
        planes = planes / peak.where(peak > 0, 1.0)
    elif not math.isfinite(peak_value := peak.item()):
        raise UnreadableImageError("The pixels hold NaN or infinity.")
    elif peak_value and not 1e-6 < peak_value < 1e10:  # their squares would overflow or vanish
        planes = planes / peak_value
    return planes.expand(3, -1, -1) if colour else planes[0]


def to_grey(pixels: Pixels) -> Tensor:
    """Convert `pixels` to grayscale (H, W), as `to_planes` does."""
    return to_planes(pixels, colour=False)


def resize(planes: Tensor, scale: float) -> Tensor:
    """Resize `planes` (..., H, W) by `scale`, with antialiasing so that fine texture gives no false patterns."""
    size = [max(1, round(side * scale)) for side in planes.shape[-2:]]
    minimum = planes.amin((-2, -1), keepdim=True)  # subtracted so that a constant image stays exactly constant
    shifted = (planes - minimum).reshape(1, -1, *planes.shape[-2:])
    return F.interpolate(shifted, size, mode="bicubic", antialias=True).view(*planes.shape[:-2], *size) + minimum


def shrink(planes: Tensor, max_side: int) -> Tensor:
    """Resize `planes` (..., H, W), if necessary, so that the longer side is at most `max_side` (thesis 5.4.3)."""
    scale = max_side / max(planes.shape[-2:])
    return planes if scale >= 1 else resize(planes, scale)


@contextmanager
def _wrap_errors(source: ImageSource) -> Iterator[None]:
    """Re-raise any exception as an UnreadableImageError that names `source`."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "An image in memory"
    try:
        yield
    except Exception as error:  # decoders raise many exception types for corrupt files
        raise UnreadableImageError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def read_image(source: ImageSource, max_side: int = 300, colour: bool = False) -> Tensor:
    """Read a path, array, tensor or PIL image as an upright float32 image whose longer side is at most `max_side`.

    The result is sRGB (3, H, W) if `colour`, else grayscale (H, W). Values keep the scale of the source.
    """
    with _wrap_errors(source):
        if isinstance(source, str | os.PathLike):
            source = decode_image_file(source, max_side, colour).pixels
        elif isinstance(source, Image.Image) and load_image_profile(source):
            source = normalize_pillow_image(source, max_side).pixels  # resizes before it applies the profile
        return shrink(to_planes(source, colour), max_side)


def as_source(image: Tensor) -> Tensor:
    """Move the channels of a `read_image` result last, so that it reads back unchanged even if W <= 4."""
    return image.permute(1, 2, 0) if image.ndim == 3 else image


def _scale_to_unit_range(samples: np.ndarray, white_level: float | None) -> Tensor:
    """Scale `samples` (H, W, C) to float32 (C, H, W) in [0, 1]."""
    values = samples.astype(np.float32)
    if not np.isfinite(values).all():
        raise UnreadableImageError("The pixels hold NaN or infinity.")
    if white_level is None:
        values -= values.min(initial=0)
    return torch.from_numpy(values / get_white_level(values, white_level)).permute(2, 0, 1)


def read_colour(path: str | os.PathLike[str], max_side: int = 512) -> Tensor:
    """Read a file as an upright sRGB image (3, H, W) in [0, 1] whose longer side is at most `max_side`.

    White is the largest value of the file's bit depth. Float, signed and 32-bit samples define none, so their range,
    extended to include 0 and 1, is mapped to [0, 1].
    """
    with _wrap_errors(path):
        raster = decode_image_file(path, max_side, color=True)
        colors, alpha = (_scale_to_unit_range(samples, raster.white_level) for samples in raster.split_alpha())
        colors = colors.expand(3, -1, -1)
        if len(alpha):
            colors = 1 - alpha * (1 - colors)
        return shrink(colors, max_side).clamp(0, 1)
