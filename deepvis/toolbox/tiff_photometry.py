"""Interpret TIFF samples, which tifffile returns as stored, as gray, RGB or CMYK with optional alpha."""

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffPage

from .color_profiles import convert_lab_to_srgb
from .rasters import Raster, get_white_level

_COLOR_SAMPLE_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.MASK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.ICCLAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_JPEG_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_COREL_ALPHA = 999  # CorelDRAW's ExtraSamples value for unassociated alpha


def check_photometric(page: TiffPage) -> None:
    """Raise ValueError if `interpret_samples` does not support the samples of `page`."""
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise ValueError("it holds raw sensor data; export it from a raw converter as TIFF or JPEG")
    if page.photometric not in _COLOR_SAMPLE_COUNTS:
        raise ValueError(f"TIFF photometric interpretation {page.photometric!r} is not supported")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ValueError(f"TIFF sample format {page.sampleformat!r} with {page.bitspersample} bits is not supported")


def _find_alpha_index(page: TiffPage) -> int | None:
    """Return the index of the alpha sample, if any. Unspecified extra samples, such as near infrared, are not alpha."""
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and "ExtraSamples" not in page.tags:
        return 3  # OpenCV writes RGBA without the tag
    first_index = page.samplesperpixel - len(page.extrasamples)
    for index, kind in enumerate(page.extrasamples, first_index):
        if index > 0 and kind in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA, _COREL_ALPHA):
            return index
    return None


def _scale_to_8_bits(samples: np.ndarray, bit_count: int) -> np.ndarray:
    return (np.arange(2**bit_count) * 255 // (2**bit_count - 1)).astype(np.uint8)[samples.view(np.uint8)]


def _apply_palette(indices: np.ndarray, colormap: np.ndarray | None) -> np.ndarray:
    """Look up `indices` (H, W) in `colormap` (3, n_colors). Returns (H, W, 3), as uint16 for 16-bit indices."""
    if colormap is None:
        raise ValueError("the palette TIFF has no ColorMap tag")
    if indices.itemsize == 1:
        indices = indices.view(np.uint8)
        # The specification requires 16-bit entries, but some writers store 8-bit ones.
        colormap = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)
    return np.ascontiguousarray(colormap.T).take(indices, axis=0)


def _unpremultiply(colors: np.ndarray, alpha: np.ndarray, white_level: float | None) -> np.ndarray:
    """Divide `colors` (H, W, C) by their associated `alpha` (H, W, 1), keeping the dtype."""
    scaled = colors.astype(np.promote_types(colors.dtype, np.float32)) * get_white_level(alpha, white_level)
    np.divide(scaled, alpha, out=scaled, where=alpha > 0)
    if colors.dtype.kind != "f":
        scaled = scaled.clip(max=white_level or np.iinfo(colors.dtype).max)
    return scaled.astype(colors.dtype)


def _invert(samples: np.ndarray, white_level: float | None) -> np.ndarray:
    if samples.dtype.kind == "i":
        return ~samples  # subtraction could overflow
    return samples.dtype.type(get_white_level(samples, white_level)) - samples


def _merge_bands(bands: np.ndarray) -> np.ndarray:
    """Map `bands` (H, W, N) that have no color interpretation to gray or RGB, so that each one contributes."""
    band_count = bands.shape[2]
    if band_count in (1, 3):
        return bands
    groups = [bands[..., :1], bands[..., 1:], bands] if band_count == 2 else np.array_split(bands, 3, axis=2)
    return np.dstack([group.mean(axis=2, dtype=np.promote_types(bands.dtype, np.float32)) for group in groups])


def _read_rationals(page: TiffPage, tag_name: str, default: list[float]) -> np.ndarray:
    fractions = page.tags.valueof(tag_name)
    return np.array(default if fractions is None else np.divide(fractions[::2], fractions[1::2]), np.float32)


def _convert_ycbcr_to_rgb(samples: np.ndarray, page: TiffPage, white_level: float) -> np.ndarray:
    """Convert YCbCr (H, W, 3) to RGB of the same dtype (TIFF 6.0, sections 20 and 21)."""
    weights, center = _read_rationals(page, "YCbCrCoefficients", [0.299, 0.587, 0.114]), (white_level + 1) / 2
    reference = _read_rationals(page, "ReferenceBlackWhite", [0, white_level, *[center, white_level] * 2])
    scale = np.array([white_level, center - 1, center - 1], np.float32) / (reference[1::2] - reference[::2])
    red, green, blue = weights
    to_rgb = [
        [1, 1, 1],
        [0, -blue * (2 - 2 * blue) / green, 2 - 2 * blue],
        [2 - 2 * red, -red * (2 - 2 * red) / green, 0],
    ]
    rgb = (samples - reference[::2]) @ (scale[:, None] * np.array(to_rgb, np.float32))
    return (rgb if samples.dtype.kind == "f" else rgb.round()).clip(0, white_level).astype(samples.dtype)


def _convert_lab_to_rgb(samples: np.ndarray, photometric: int) -> np.ndarray:
    """Convert 8-bit or 16-bit CIELAB or ICCLAB (H, W, 3) to sRGB."""
    if samples.dtype.kind == "f" or samples.itemsize > 2:
        raise ValueError(f"CIELAB samples must be 8-bit or 16-bit integers, got {samples.dtype}")
    lab = samples.view(f"u{samples.itemsize}")
    # CIELAB stores a* and b* as signed integers. ICCLAB adds half the range, which flips the sign bit.
    sign_bits = np.array([0, 1, 1], lab.dtype) << (8 * lab.itemsize - 1)
    if lab.dtype == np.uint8:  # Pillow's LAB bytes are signed
        signed = lab if photometric == PHOTOMETRIC.CIELAB else lab ^ sign_bits
        return np.array(Image.frombytes("LAB", lab.shape[1::-1], signed.tobytes()).convert("RGB"))
    unsigned = lab ^ sign_bits if photometric == PHOTOMETRIC.CIELAB else lab
    # Full scale is 65535 for CIELAB's L* and in ICC version 4, and 65280 for the other TIFF channels.
    full_scale = np.array([65535 if photometric == PHOTOMETRIC.CIELAB else 65280, 65280, 65280], np.float32)
    return convert_lab_to_srgb((unsigned * (65535 / full_scale)).round().clip(0, 65535).astype(np.uint16))


def _get_photometric(page: TiffPage, band_count: int) -> int:
    """Return the color space of the decoded samples, which is not always the one in the tag."""
    photometric = page.photometric
    if photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS:
        is_converted = page.planarconfig == PLANARCONFIG.CONTIG and band_count == 3
        photometric = PHOTOMETRIC.RGB if is_converted else photometric  # by the JPEG decoder
    is_untagged = "PhotometricInterpretation" not in page.tags and page.bitspersample != 1
    has_channel_pages = band_count != page.samplesperpixel and photometric != PHOTOMETRIC.MINISWHITE
    if is_untagged or has_channel_pages or band_count < _COLOR_SAMPLE_COUNTS[photometric]:
        return PHOTOMETRIC.MINISBLACK
    return photometric


def interpret_samples(samples: np.ndarray, page: TiffPage) -> Raster:
    """Convert `samples` (H, W, band_count) to a raster as the tags of `page` specify, except for the orientation."""
    photometric, icc_profile = _get_photometric(page, samples.shape[2]), page.iccprofile
    bit_count = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile expands RGB565
    indices = samples[..., 0]
    if bit_count < 8:
        samples, bit_count = _scale_to_8_bits(samples, bit_count), 8
    white_level = 2**bit_count - 1 if samples.dtype.kind == "u" and bit_count <= 16 else None

    colors, alpha = samples, None
    if (alpha_index := _find_alpha_index(page)) is not None and samples.shape[2] == page.samplesperpixel:
        colors, alpha = np.delete(samples, alpha_index, axis=2), samples[..., alpha_index, None]
    is_gray = photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MASK)
    if not is_gray:
        colors = colors[..., : _COLOR_SAMPLE_COUNTS[photometric]]
    if alpha is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        colors = _unpremultiply(colors, alpha, white_level)

    if is_gray:
        colors = _merge_bands(_invert(colors, white_level) if photometric == PHOTOMETRIC.MINISWHITE else colors)
    elif photometric == PHOTOMETRIC.PALETTE:
        colors = _apply_palette(indices, page.colormap)
        white_level = np.iinfo(colors.dtype).max
    elif photometric == PHOTOMETRIC.YCBCR:
        colors = _convert_ycbcr_to_rgb(colors, page, get_white_level(colors, white_level))
    elif photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB):
        colors, icc_profile = _convert_lab_to_rgb(colors, photometric), None
        white_level = np.iinfo(colors.dtype).max
    pixels = colors if alpha is None else np.dstack([colors, alpha])
    return Raster(pixels, white_level, icc_profile=icc_profile, is_cmyk=photometric == PHOTOMETRIC.SEPARATED)
