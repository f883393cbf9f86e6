"""Each file format, sample type, layout and kind of metadata decodes to the pixels that were written."""

import io
import struct
import subprocess
import sys
import tracemalloc
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from image_writers import (
    ASCII,
    BYTE,
    LONG,
    SHORT,
    pack_bits,
    pack_cmyk_profile,
    pack_exif,
    pack_png,
    pack_png_chunk,
    pack_tag,
    pack_tiff,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from deepvis.toolbox.images import UnreadableImageError, read_colour, read_image

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Metadata Warning", "ignore:Truncated File")


def make_smooth_image(seed, channel_count):
    """Make a random uint8 image (40, 56, channel_count) that lossy codecs reproduce closely."""
    noise = np.random.default_rng(seed).integers(0, 256, (channel_count, 3, 4), dtype=np.uint8)
    return np.dstack([cv2.resize(channel, (56, 40), interpolation=cv2.INTER_CUBIC) for channel in noise])


RGB, GRAY, CMYK = make_smooth_image(0, 3), make_smooth_image(1, 1), make_smooth_image(2, 4)
ALPHA = np.broadcast_to(np.linspace(0, 255, 56).astype(np.uint8)[:, None], GRAY.shape)
HEIGHT, WIDTH = RGB.shape[:2]
# Pillow's encoder options, and the largest error that they leave
ENCODERS = {
    "JPEG": ({"quality": 100, "subsampling": 0}, 4),
    "PNG": ({}, 0),
    "TIFF": ({}, 0),
    "WEBP": ({"lossless": True}, 0),
    "AVIF": ({"quality": 100, "subsampling": "4:4:4", "speed": 10}, 3),
}


@pytest.fixture
def path(tmp_path):
    """A path whose suffix matches none of the formats written to it."""
    return tmp_path / "image.dat"


def assert_pixels(source, expected, atol=0.0):
    """Assert that `source` reads as `expected` (H, W, 1 or 3)."""
    actual = read_image(source, colour=True).permute(1, 2, 0).numpy()
    assert_allclose(actual, np.broadcast_to(expected, (*expected.shape[:2], 3)).astype(np.float32), rtol=0, atol=atol)


def save_image(path, pixels, image_format, **options):
    """Save `pixels` (H, W, C) with Pillow, and return the largest error of the encoder."""
    encoder_options, tolerance = ENCODERS[image_format]
    Image.fromarray(np.squeeze(pixels)).save(path, image_format, **encoder_options, **options)
    return tolerance


def write_tiff(path, pixels, photometric=None, planar=False, **options):
    """Write `pixels` (H, W, C) as one page."""
    photometric = photometric or ("rgb" if pixels.shape[2] >= 3 else "minisblack")
    if pixels.shape[2] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
    pixels = np.moveaxis(pixels, 2, 0) if planar else pixels
    tifffile.imwrite(path, pixels.squeeze(), photometric=photometric, metadata=None, **options)


def convert_depth(pixels, dtype):
    """Scale uint8 `pixels` to `dtype`. Returns the result and its white level."""
    white_level = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    return (pixels * (white_level / 255)).astype(dtype), white_level


def composite_over_white(colors, alpha):
    return 255 - alpha / 255 * (255 - colors.astype(float))


# TIFF samples and layouts


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("image", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"planar": True, "byteorder": ">"},
        {"tile": (16, 32), "bigtiff": True, "compression": "lzw"},
        {"planar": True, "tile": (16, 16), "compression": "packbits"},
        {"rowsperstrip": 7, "bigtiff": True, "byteorder": ">", "compression": "deflate", "predictor": True},
    ],
)
def test_tiff_samples_are_read_exactly(path, dtype, image, layout):
    pixels, white_level = convert_depth(image, dtype)
    pixels = pixels if dtype[0] == "u" else (pixels - white_level / 2).astype(dtype)
    write_tiff(path, pixels, **layout)
    assert_pixels(path, pixels)


@pytest.mark.parametrize("bit_count", [1, 2, 4, 8, 10, 12, 14])
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_packed_tiff_samples_span_black_to_white(path, bit_count, white_is_zero):
    white_level = 2**bit_count - 1
    samples = np.random.default_rng(0).integers(0, white_level + 1, (9, 13))
    stored = white_level - samples if white_is_zero else samples
    path.write_bytes(pack_tiff(pack_bits(stored, bit_count), 13, 9, {258: bit_count, 262: int(not white_is_zero)}))
    assert_allclose(read_colour(path)[0], samples / white_level, atol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f4"])
@pytest.mark.parametrize("byteorder", "<>")
def test_white_is_zero_tiff_is_inverted(path, dtype, byteorder):
    pixels, white_level = convert_depth(GRAY, dtype)
    write_tiff(path, white_level - pixels, "miniswhite", byteorder=byteorder)
    actual = read_image(path).numpy()
    assert_allclose((actual - actual.min()) / white_level, (GRAY[..., 0] - GRAY.min()) / 255, atol=1e-4)


def test_tiff_without_photometric_tag_is_not_inverted(path):
    path.write_bytes(pack_tiff((GRAY * np.uint16(16)).astype("<u2").tobytes(), WIDTH, HEIGHT, {258: 16, 262: None}))
    assert_pixels(path, GRAY * 16.0)


@pytest.mark.parametrize("compression", ["tiff_ccitt", "group3", "group4", "packbits", "tiff_lzw"])
@pytest.mark.parametrize("photometric", [0, 1])
def test_bilevel_tiff_written_by_libtiff(path, compression, photometric):
    Image.fromarray(GRAY[..., 0] > 128).save(path, "TIFF", compression=compression, tiffinfo={262: photometric})
    assert_pixels(path, 255 * (GRAY > 128))


@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr", "CMYK"])
def test_jpeg_tiff_written_by_libtiff(path, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path, "TIFF", compression="jpeg", quality=100)
    assert_pixels(path, np.array(image.convert("RGB")), atol=4)


def test_tiled_subsampled_jpeg_tiff_matches_libtiff(path):
    write_tiff(path, RGB, compression="jpeg", tile=(16, 16), subsampling=(2, 2))
    assert_pixels(path, cv2.imread(str(path))[..., ::-1], atol=1)


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2), (4, 2)])
@pytest.mark.parametrize("compressed", [False, True])
def test_ycbcr_tiff_without_jpeg(path, subsampling, compressed):
    block_width, block_height = subsampling
    ycbcr = cv2.cvtColor(RGB, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    chroma = ycbcr[::block_height, ::block_width, 1:]
    ycbcr[..., 1:] = chroma.repeat(block_height, 0).repeat(block_width, 1)
    data = b"".join(
        ycbcr[y : y + block_height, x : x + block_width, 0].tobytes() + ycbcr[y, x, 1:].tobytes()
        for y in range(0, HEIGHT, block_height)
        for x in range(0, WIDTH, block_width)
    )
    tags = {259: 8 if compressed else 1, 262: 6, 277: 3, 530: subsampling}
    path.write_bytes(pack_tiff(zlib.compress(data) if compressed else data, WIDTH, HEIGHT, tags))
    assert_pixels(path, cv2.cvtColor(ycbcr[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), atol=1)


@pytest.mark.parametrize(("bit_count", "entry_scale"), [(1, 257), (4, 257), (8, 257), (8, 256), (8, 1), (16, 257)])
def test_palette_tiff(path, bit_count, entry_scale):
    generator = np.random.default_rng(0)
    palette, indices = generator.integers(0, 256, (2**bit_count, 3)), generator.integers(0, 2**bit_count, (9, 13))
    colormap = np.zeros((3, max(256, len(palette))), np.uint16)
    colormap[:, : len(palette)] = entry_scale * palette.T
    stored = indices.astype(np.uint16 if bit_count > 8 else np.uint8)
    tifffile.imwrite(path, stored, photometric="palette", colormap=colormap, bitspersample=bit_count)
    assert_allclose(read_colour(path).permute(1, 2, 0), palette[indices] / 255, atol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_cmyk_tiff(path, dtype, has_alpha):
    pixels, _ = convert_depth(np.dstack([CMYK, ALPHA]) if has_alpha else CMYK, dtype)
    write_tiff(path, pixels, "separated", planar=True, extrasamples=["unassalpha"] * has_alpha)
    expected = composite_over_white(
        255 * (1 - CMYK[..., :3] / 255) * (1 - CMYK[..., 3:] / 255), ALPHA if has_alpha else 255
    )
    assert_allclose(255 * read_colour(path).permute(1, 2, 0), expected, atol=1)


def encode_srgb(linear):
    """Apply the sRGB transfer function (IEC 61966-2-1), giving values from 0 to 255."""
    linear = linear.clip(0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def convert_lab_to_srgb(lab):
    """Convert CIELAB with a D50 white point by the CIE's formulas and the Bradford-adapted sRGB matrix."""
    roots = (lab[..., :1] + 16) / 116 + lab[..., [1, 1, 2]] * [1 / 500, 0, -1 / 200]
    xyz = np.where(roots > 6 / 29, roots**3, 108 / 841 * (roots - 4 / 29)) * [0.9642, 1, 0.8249]
    return encode_srgb(
        xyz @ np.array([[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.229, 1.4052]]).T
    )


@pytest.mark.parametrize("photometric", ["cielab", "icclab"])
@pytest.mark.parametrize("byte_count", [1, 2])
def test_lab_tiff(path, photometric, byte_count):
    lightness, chroma = RGB[..., :1] // 2 + 80, RGB[..., 1:].astype(int) // 5 - 25
    unit = 256 ** (byte_count - 1)
    lightness_unit = 257 if (photometric, byte_count) == ("cielab", 2) else unit
    stored = np.dstack([lightness.astype(int) * lightness_unit, (chroma + 128 * (photometric == "icclab")) * unit])
    write_tiff(path, stored.astype(f"u{byte_count}"), photometric)
    expected = convert_lab_to_srgb(np.dstack([lightness / 2.55, chroma]))
    assert np.abs(255 * read_colour(path).permute(1, 2, 0).numpy() - expected).mean() < 0.6


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("colors", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("alpha_kind", ["assocalpha", "unassalpha"])
def test_tiff_alpha_is_composited_over_white(path, dtype, colors, alpha_kind):
    stored = colors * (ALPHA / 255) if alpha_kind == "assocalpha" else colors
    pixels, white_level = convert_depth(np.dstack([stored, ALPHA]), dtype)
    write_tiff(path, pixels, "rgb" if colors is RGB else "minisblack", extrasamples=[alpha_kind])
    assert_pixels(path, composite_over_white(colors, ALPHA) * white_level / 255, atol=2 * white_level / 255)


def test_fourth_sample_without_extra_samples_tag_is_alpha(path):
    path.write_bytes(pack_tiff(np.dstack([RGB, ALPHA]).tobytes(), WIDTH, HEIGHT, {262: 2, 277: 4}))
    assert_pixels(path, composite_over_white(RGB, ALPHA), atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("extra_count", [1, 2, 5])
def test_unspecified_bands_after_rgb_are_not_alpha(path, dtype, extra_count):
    pixels, _ = convert_depth(np.dstack([RGB, make_smooth_image(3, extra_count)]), dtype)
    write_tiff(path, pixels, extrasamples=["unspecified"] * extra_count)
    assert_pixels(path, pixels[..., :3])


def test_alpha_after_an_unspecified_band(path):
    write_tiff(path, np.dstack([RGB, GRAY, ALPHA]), extrasamples=["unspecified", "unassalpha"])
    assert_pixels(path, composite_over_white(RGB, ALPHA), atol=1e-3)


BAND_WRITERS = {
    "interleaved": lambda path, bands: write_tiff(path, np.moveaxis(bands, 0, 2), "minisblack"),
    "planar": lambda path, bands: write_tiff(path, np.moveaxis(bands, 0, 2), "minisblack", planar=True),
    "array without axes": lambda path, bands: tifffile.imwrite(
        path, bands.transpose(1, 2, 0), photometric="minisblack"
    ),
    "imagej": lambda path, bands: tifffile.imwrite(path, bands, imagej=True, metadata={"axes": "CYX"}),
    "ome": lambda path, bands: tifffile.imwrite(
        path, bands[None], ome=True, photometric="minisblack", compression="lzw", metadata={"axes": "ZCYX"}
    ),
}


@pytest.mark.parametrize("writer", BAND_WRITERS)
@pytest.mark.parametrize(
    "groups",
    [[[0], [1], [0, 1]], [[0], [1], [2]], [[0, 1], [2], [3]], [[0, 1, 2], [3, 4], [5, 6]]],
    ids=["2", "3", "4", "7"],
)
def test_every_band_of_a_multichannel_tiff_contributes(path, writer, groups):
    bands = np.moveaxis(make_smooth_image(4, groups[2][-1] + 1), 2, 0) * np.uint16(16)
    BAND_WRITERS[writer](path, bands)
    assert_pixels(path, np.dstack([bands[group].mean(0) for group in groups]), atol=1e-3)


# TIFF pages


@pytest.mark.parametrize("thumbnail_first", [False, True])
@pytest.mark.parametrize("subfiletype", [0, 1])
@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("thumbnail", [RGB[::4, ::4], RGB[::2, ::2], RGB[:9, :9]], ids=["quarter", "half", "square"])
def test_tiff_thumbnail_is_skipped(path, thumbnail_first, subfiletype, metadata, thumbnail):
    pages = [(RGB, 0), (thumbnail, subfiletype)]
    with tifffile.TiffWriter(path) as writer:
        for pixels, page_type in pages[::-1] if thumbnail_first else pages:
            writer.write(pixels, photometric="rgb", subfiletype=page_type, metadata=metadata)
    assert_pixels(path, RGB)


@pytest.mark.parametrize(("ome", "subifds"), [(False, None), (False, 2), (True, 2)])
def test_tiff_pyramid_gives_its_base_level(path, ome, subifds):
    with tifffile.TiffWriter(path, ome=ome) as writer:
        writer.write(RGB, photometric="rgb", tile=(16, 16), subifds=subifds)
        for step in (2, 4):
            writer.write(RGB[::step, ::step], photometric="rgb", tile=(16, 16), subfiletype=1)
    assert_pixels(path, RGB)


def test_main_image_in_a_sub_ifd_of_its_thumbnail(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(RGB[::4, ::4], photometric="rgb", subfiletype=1, subifds=1, metadata=None)
        writer.write(RGB, photometric="rgb", metadata=None)
    assert_pixels(path, RGB)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"imagej": True, "metadata": {"axes": "ZCYX"}}, "3 z slices"),
        ({"imagej": True, "truncate": True, "metadata": {"axes": "TCYX"}}, "3 time points"),
        ({"ome": True, "metadata": {"axes": "TZYX"}}, "3 time points, 2 z slices"),
        ({"metadata": None}, "6 pages"),
    ],
)
def test_tiff_stack_is_refused_with_its_axes(path, options, cause):
    tifffile.imwrite(path, np.zeros((3, 2, 9, 13), np.uint8), photometric="minisblack", **options)
    with pytest.raises(UnreadableImageError, match=rf"image\.dat.*several frames \({cause}\)"):
        read_image(path)


@pytest.mark.parametrize("second_page", [RGB[:-3, :-2], RGB.swapaxes(0, 1), GRAY[..., 0]])
def test_tiff_document_with_unequal_pages_is_refused(path, second_page):
    Image.fromarray(RGB).save(path, "TIFF", save_all=True, append_images=[Image.fromarray(second_page)])
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(path)


@pytest.mark.parametrize(("page_count", "tags"), [(2, {}), (1, {254: 2}), (1, {297: (0, 2)})])
@pytest.mark.parametrize("step", [2, 5])
def test_small_document_pages_are_not_thumbnails(path, page_count, tags, step):
    small_pages = [Image.fromarray(RGB[::step, ::step])] * page_count
    Image.fromarray(RGB).save(path, "TIFF", save_all=True, append_images=small_pages, tiffinfo=tags)
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(path)


def make_ome_description(**sizes):
    attributes = " ".join(f'Size{axis}="{size}"' for axis, size in ({"C": 1, "Z": 1, "T": 1} | sizes).items())
    pixels = f'<Pixels DimensionOrder="XYCZT" SizeX="{WIDTH}" SizeY="{HEIGHT}" {attributes}><TiffData/></Pixels>'
    return f'<?xml version="1.0"?><OME><Image>{pixels}</Image></OME>'


@pytest.mark.parametrize("description", ["ImageJ=1.54\nimages=50\nslices=50\n", make_ome_description(T=10**9)])
def test_frame_that_keeps_the_metadata_of_its_stack(path, description):
    write_tiff(path, GRAY, description=description)
    assert_pixels(path, GRAY)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({262: 32803}, "raw sensor data"),
        ({262: 10}, "ITULAB"),
        ({258: 64, 339: 6}, "COMPLEX"),
        ({259: 32809}, "THUNDER"),
    ],
)
def test_unsupported_tiff_names_the_cause(path, tags, cause):
    path.write_bytes(pack_tiff(bytes(512), 8, 8, tags))
    with pytest.raises(UnreadableImageError, match=cause):
        read_image(path)


@pytest.mark.parametrize("icc_profile", [None, imagecodecs.cms_profile("displayp3")], ids=["untagged", "p3"])
@pytest.mark.parametrize("reader", [read_image, read_colour])
def test_nan_in_a_tiff_is_refused(path, icc_profile, reader):
    write_tiff(path, np.where(RGB > 200, np.nan, RGB / 255), iccprofile=icc_profile)
    with pytest.raises(UnreadableImageError, match="NaN"):
        reader(path)


# 16-bit PNG and PGM, AVIF, animations


@pytest.mark.parametrize("colors", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("exif_position", ["leading_chunks", "trailing_chunks"])
def test_16_bit_png_is_rotated_and_keeps_every_bit(path, colors, has_alpha, exif_position):
    colors = colors * np.uint16(16) + np.random.default_rng(0).integers(0, 16, colors.shape, dtype=np.uint16)
    pixels = np.dstack([colors, ALPHA * np.uint16(257)]) if has_alpha else colors
    exif_chunk = pack_png_chunk(b"eXIf", pack_exif(pack_tag(274, SHORT, 1, 6)))
    path.write_bytes(pack_png(np.rot90(pixels), **{exif_position: exif_chunk}))
    assert_pixels(path, 257 * composite_over_white(colors / 257, ALPHA if has_alpha else 255), atol=0.02)


@pytest.mark.parametrize("colors", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_png_transparent_color_becomes_white(path, colors, dtype):
    pixels, white_level = convert_depth(colors // 32, dtype)
    path.write_bytes(pack_png(pixels, pack_png_chunk(b"tRNS", pixels[0, 0].astype(">u2").tobytes())))
    assert_pixels(path, np.where((pixels == pixels[0, 0]).all(2, keepdims=True), white_level, pixels))


def test_16_bit_pgm_keeps_every_bit(path):
    pixels = np.random.default_rng(0).integers(0, 4096, (9, 13, 1))
    path.write_bytes(b"P5 13 9 65535\n" + pixels.astype(">u2").tobytes())
    assert_pixels(path, pixels)
    assert_allclose(read_colour(path)[0], pixels[..., 0] / 65535, atol=1e-7)


@pytest.mark.parametrize("bit_count", [8, 10, 12])
def test_avif_with_alpha(path, bit_count):
    pixels = (np.dstack([RGB, ALPHA]) * ((2**bit_count - 1) / 255)).round().astype("u1" if bit_count == 8 else "u2")
    path.write_bytes(imagecodecs.avif_encode(pixels, level=100, speed=10, bitspersample=bit_count))
    assert_pixels(path, composite_over_white(RGB, ALPHA), atol=2)


@pytest.mark.parametrize("image_format", ["PNG", "GIF", "WEBP", "AVIF"])
def test_animation_is_refused(path, image_format):
    Image.fromarray(RGB).save(path, image_format, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(path)


def test_png_animation_with_a_separate_default_image_is_refused(path):
    Image.fromarray(RGB).save(path, "PNG", save_all=True, default_image=True, append_images=[Image.fromarray(~RGB)])
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(path)


# Orientation

# The stored pixels of an upright image, from the EXIF definition: the sides that row 0 and column 0 show
STORED_LAYOUTS = {
    1: lambda image: image,  # top, left
    2: lambda image: image[:, ::-1],  # top, right
    3: lambda image: image[::-1, ::-1],  # bottom, right
    4: lambda image: image[::-1],  # bottom, left
    5: lambda image: image.swapaxes(0, 1),  # left, top
    6: lambda image: image[:, ::-1].swapaxes(0, 1),  # right, top
    7: lambda image: image[::-1, ::-1].swapaxes(0, 1),  # right, bottom
    8: lambda image: image[::-1].swapaxes(0, 1),  # left, bottom
}


@pytest.mark.parametrize("orientation", STORED_LAYOUTS)
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_orientation_of_a_tiff_that_is_reduced(path, orientation, dtype):
    write_tiff(path, GRAY.astype(dtype))
    expected = read_image(path, 6)
    stored = STORED_LAYOUTS[orientation](GRAY).astype(dtype)
    write_tiff(path, stored, extratags=[(274, SHORT, 1, orientation, False)])
    assert torch.equal(read_image(path, 6), expected)


@pytest.mark.parametrize("orientation", STORED_LAYOUTS)
@pytest.mark.parametrize("image_format", ENCODERS)
def test_orientation_is_applied_to_files_and_pil_images(path, orientation, image_format):
    exif = Image.Exif()
    exif[274] = orientation
    tolerance = save_image(path, STORED_LAYOUTS[orientation](RGB), image_format, exif=exif)
    assert_pixels(path, RGB, tolerance)
    with Image.open(path) as image:
        assert_pixels(image, RGB, tolerance)
        assert_pixels(image, RGB, tolerance)  # the first read leaves the image as it was


EXIF_DEFECTS = {
    "resolution as text": lambda value: pack_exif(pack_tag(274, SHORT, 1, value), pack_tag(282, ASCII, 3, b"72")),
    "offset out of range": lambda value: pack_exif(pack_tag(271, ASCII, 50, 9999), pack_tag(274, SHORT, 1, value)),
    "unknown field type": lambda value: pack_exif(pack_tag(271, 99, 1, 0), pack_tag(274, SHORT, 1, value)),
    "dangling sub-IFD": lambda value: pack_exif(pack_tag(274, SHORT, 1, value), pack_tag(34665, LONG, 1, 9999)),
    "truncated tag list": lambda value: pack_exif(pack_tag(274, SHORT, 1, value), entry_count=20),
    "orientation as byte": lambda value: pack_exif(pack_tag(274, BYTE, 1, value)),
    "orientation as text": lambda value: pack_exif(pack_tag(274, ASCII, 2, b"%d" % value)),
    "orientation as pair": lambda value: pack_exif(pack_tag(274, SHORT, 2, value)),
}


@pytest.mark.parametrize("defect", EXIF_DEFECTS)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_read_from_defective_exif(path, defect, image_format):
    for orientation, store in STORED_LAYOUTS.items():
        tolerance = save_image(path, store(RGB), image_format, exif=b"Exif\0\0" + EXIF_DEFECTS[defect](orientation))
        assert_pixels(path, RGB, tolerance)


@pytest.mark.parametrize("exif", [b"not a TIFF header", b"II*\0\xff\xff\0\0", pack_exif(pack_tag(274, SHORT, 1, 9))])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_is_ignored(path, exif, image_format):
    assert_pixels(path, RGB, save_image(path, RGB, image_format, exif=b"Exif\0\0" + exif))


@pytest.mark.parametrize(
    ("original", "replacement"),
    [(b"MM\0*", b"????"), (b"\x01\x1a\0\x05\0\0\0\x01", b"\x01\x1a\0\x02\0\0\0\x03")],
    ids=["header", "resolution as text"],
)
def test_avif_with_defective_exif_is_rotated(path, original, replacement):
    exif = Image.Exif()
    exif.update({274: 6, 282: 72.0})
    tolerance = save_image(path, np.rot90(RGB), "AVIF", exif=exif)
    assert original in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(original, replacement))
    assert_pixels(path, RGB, tolerance)


def test_orientation_in_xmp_or_png_text(path):
    xmp, exif = '<rdf:Description tiff:Orientation="6"/>', pack_exif(pack_tag(274, SHORT, 1, 6))
    write_tiff(path, np.rot90(RGB), extratags=[(700, BYTE, len(xmp), xmp.encode(), False)])
    assert_pixels(path, RGB)
    for key, text in {"XML:com.adobe.xmp": xmp, "Raw profile type exif": f"\nexif\n{len(exif)}\n{exif.hex()}"}.items():
        png_info = PngInfo()
        png_info.add_itxt(key, text, zip=True)
        save_image(path, np.rot90(RGB), "PNG", pnginfo=png_info)
        assert_pixels(path, RGB)


# ICC profiles

P3_PROFILE = imagecodecs.cms_profile("displayp3")
GRAY_PROFILE = imagecodecs.cms_profile("gray", gamma=1.5)
INK_EFFECTS = np.array([[-15, -10, -10], [-20, 10, 0], [-5, 0, 10], [-60, 0, 0]])  # on L*, a* and b*


def convert_cmyk_to_lab(cmyk):
    return np.array([100, 0, 0]) + cmyk @ INK_EFFECTS


def convert_p3_to_srgb(pixels):
    """Convert Display P3 values from 0 to 255 with the matrix that follows from both sets of primaries."""
    values = pixels / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return encode_srgb(linear @ np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]).T)


CMYK_PROFILE = pack_cmyk_profile(convert_cmyk_to_lab)
# Stored pixels, their profile, the TIFF photometric interpretation, and the same colors in sRGB
PROFILE_CASES = {
    "gray": (GRAY, GRAY_PROFILE, "minisblack", encode_srgb((GRAY / 255) ** 1.5)),
    "rgb": (RGB, P3_PROFILE, "rgb", convert_p3_to_srgb(RGB)),
    "cmyk": (CMYK, CMYK_PROFILE, "separated", convert_lab_to_srgb(convert_cmyk_to_lab(CMYK / 255))),
}


@pytest.mark.parametrize(
    ("case", "image_format"),
    [("rgb", name) for name in ENCODERS]
    + [("gray", name) for name in ("JPEG", "PNG", "TIFF", "AVIF")]
    + [("cmyk", name) for name in ("JPEG", "TIFF")],
)
def test_icc_profile_is_applied_to_files_and_pil_images(path, case, image_format):
    pixels, profile, _, expected = PROFILE_CASES[case]
    image = Image.frombytes({"gray": "L"}.get(case, case.upper()), (WIDTH, HEIGHT), pixels.tobytes())
    monochrome = {"subsampling": "4:0:0"} if (case, image_format) == ("gray", "AVIF") else {}
    image.save(path, image_format, icc_profile=profile, **ENCODERS[image_format][0] | monochrome)
    actual = read_image(path, colour=True)
    assert np.abs(np.atleast_3d(image.convert("RGB")) - expected).mean() > 4
    assert np.abs(actual.permute(1, 2, 0).numpy() - expected).mean() < 1
    expected_luma = np.broadcast_to(expected, RGB.shape) @ [0.299, 0.587, 0.114]
    assert np.abs(read_image(path).numpy() - expected_luma).mean() < 1
    with Image.open(path) as reopened:
        assert torch.equal(read_image(reopened, colour=True), actual)


@pytest.mark.parametrize("case", PROFILE_CASES)
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_icc_profile_with_alpha_at_each_depth(path, case, dtype):
    colors, profile, photometric, expected = PROFILE_CASES[case]
    pixels, white_level = convert_depth(np.dstack([colors, ALPHA]), dtype)
    write_tiff(path, pixels, photometric, iccprofile=profile, extrasamples=["unassalpha"])
    tolerance = (1 if dtype == "u1" else 0.3) * white_level / 255
    assert_pixels(path, composite_over_white(expected, ALPHA) * white_level / 255, tolerance)


def test_icc_profile_keeps_the_precision_of_12_bit_data(path):
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1)
    path.write_bytes(pack_png(ramp, pack_png_chunk(b"iCCP", b"gray\0\0" + zlib.compress(GRAY_PROFILE))))
    assert_pixels(path, 257 * encode_srgb((ramp / 65535) ** 1.5), atol=0.5)
    assert len(read_image(path).unique()) == 4096


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_icc_profile_applies_to_a_palette(path, image_format):
    image = Image.fromarray(RGB).quantize(64)
    image.save(path, image_format, icc_profile=P3_PROFILE)
    for source in (path, Image.open(io.BytesIO(path.read_bytes()))):
        assert_pixels(source, convert_p3_to_srgb(np.array(image.convert("RGB"))), atol=1.5)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "16-bit TIFF"])
def test_large_image_with_a_profile_matches_its_srgb_copy(path, image_format):
    large = cv2.resize(RGB, (800, 560), interpolation=cv2.INTER_LINEAR)
    if image_format in ENCODERS:
        save_image(path, large, image_format, icc_profile=P3_PROFILE)
    else:
        write_tiff(path, large * np.uint16(257), iccprofile=P3_PROFILE)
    actual, expected = 255 * read_colour(path, 60), read_image(convert_p3_to_srgb(large), 60, colour=True)
    assert actual.shape == expected.shape
    assert (actual - expected).abs().mean() < 1.5


INEFFECTIVE_PROFILES = {
    "srgb": imagecodecs.cms_profile("srgb"),
    "srgb with a tabulated curve": imagecodecs.cms_profile(
        "rgb",
        whitepoint=(0.3127, 0.329),
        primaries=(0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
        transferfunction=np.interp(
            np.linspace(0, 255, 1024), encode_srgb(np.linspace(0, 1, 9999)), np.linspace(0, 1, 9999)
        ).astype("f4"),
    ),
    "random bytes": np.random.default_rng(0).bytes(500),
    "truncated": P3_PROFILE[:300],
    "constant curve": imagecodecs.cms_profile(
        "rgb",
        whitepoint=(0.3127, 0.329),
        primaries=(0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
        transferfunction=np.zeros(9, "u2"),
    ),
    "gray": GRAY_PROFILE,
    "cmyk": CMYK_PROFILE,
}


@pytest.mark.parametrize("profile", INEFFECTIVE_PROFILES)
@pytest.mark.parametrize("image_format", ENCODERS)
def test_srgb_corrupt_or_mismatched_profile_changes_nothing(path, profile, image_format):
    save_image(path, RGB, image_format)
    expected = read_image(path, 20)
    save_image(path, RGB, image_format, icc_profile=INEFFECTIVE_PROFILES[profile])
    assert torch.equal(read_image(path, 20), expected)


@pytest.mark.parametrize("payload", [b"", b"name", b"name\0\x07abc", b"name\0\0not deflate"])
def test_corrupt_png_metadata_chunk_is_ignored(path, payload, capfd):
    chunks = b"".join(pack_png_chunk(name, payload)[:-4] + bytes(4) for name in (b"iCCP", b"zTXt", b"iTXt", b"eXIf"))
    path.write_bytes(pack_png(RGB, chunks))
    assert_pixels(path, RGB)
    assert capfd.readouterr().err == ""


# PIL images


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [(mode, "TIFF") for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "LAB", "I", "F", "I;16", "I;16B")]
    + [(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")],
)
def test_file_matches_the_pil_image_that_was_saved(path, mode, image_format):
    image = Image.fromarray(np.dstack([RGB, ALPHA]) if mode in ("LA", "PA", "RGBA") else RGB)
    image = image.convert("L" if mode.startswith("I;") else mode).convert(mode)
    image.save(path, image_format)
    for max_side in (300, 20):
        assert torch.equal(read_image(path, max_side, colour=True), read_image(image, max_side, colour=True))


@pytest.mark.parametrize(
    "write",
    [
        lambda path, pixels: write_tiff(path, pixels, "miniswhite"),
        lambda path, pixels: write_tiff(path, np.float32(pixels / 65535), "miniswhite"),
        lambda path, pixels: write_tiff(path, pixels, iccprofile=GRAY_PROFILE, extratags=[(274, SHORT, 1, 6, False)]),
        lambda path, pixels: path.write_bytes(
            pack_png(pixels, pack_png_chunk(b"tRNS", struct.pack(">H", pixels[0, 0, 0])))
        ),
    ],
)
def test_opened_16_bit_or_float_pil_image_matches_its_file(path, write):
    write(path, GRAY * np.uint16(257))
    with Image.open(path) as image:
        assert_array_equal(read_image(image), read_image(path))


def test_arrays_and_8_bit_pil_images_need_no_imagecodecs():
    script = f"""
import sys
sys.modules["imagecodecs"] = None
import numpy as np
from PIL import Image
from deepvis.toolbox.images import read_image
image = Image.new("L", (9, 5), 64)
image.info["icc_profile"] = {GRAY_PROFILE!r}
print(read_image(np.full((5, 9), 7)).max().item(), read_image(image).max().item())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert [float(value) for value in output.split()] == [7, encode_srgb(np.array(64 / 255) ** 1.5).round()]


# Limits and truncation


def encode_with_pillow(image_format, mode="RGB", **options):
    Image.fromarray(RGB).convert(mode).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_with_tifffile(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def patch_size(data, marker, offset, size_bytes):
    """Overwrite the size fields that start `offset` bytes after the first `marker` in `data`."""
    start = data.index(marker) + offset
    return data[:start] + size_bytes + data[start + len(size_bytes) :]


SIDE = 13_378  # the smallest square above the limit
OVERSIZED_FILES = {
    "png": lambda: patch_size(pack_png(RGB * np.uint16(257)), b"IHDR", 4, struct.pack(">II", SIDE, SIDE)),
    "jpeg": lambda: patch_size(encode_with_pillow("JPEG"), b"\xff\xc0", 5, struct.pack(">HH", SIDE, SIDE)),
    "bmp": lambda: patch_size(encode_with_pillow("BMP"), b"BM", 18, struct.pack("<II", SIDE, SIDE)),
    "gif": lambda: patch_size(encode_with_pillow("GIF"), b"GIF", 6, struct.pack("<HH", SIDE, SIDE)),
    "webp": lambda: patch_size(encode_with_pillow("WEBP"), b"\x9d\x01\x2a", 3, struct.pack("<HH", SIDE, SIDE)),
    "avif": lambda: patch_size(encode_with_pillow("AVIF"), b"ispe", 8, struct.pack(">II", SIDE, SIDE)),
    "ppm": lambda: b"P6 %d %d 255\n" % (SIDE, SIDE),
    "tiff": lambda: pack_tiff(bytes(8), SIDE, SIDE, {259: 8}),
    "tiff bands": lambda: pack_tiff(bytes(8), 100, 100, {259: 8, 277: 60_000}),
    "tiff samples": lambda: pack_tiff(bytes(8), 10_000, 10_000, {259: 8, 277: 100}),
    "tiff tile": lambda: pack_tiff(bytes(8), 8, 8, {259: 8, 322: 2**16, 323: 2**16, 324: 8, 325: 8}),
    "ome bands": lambda: encode_with_tifffile(GRAY[..., 0], description=make_ome_description(C=10**9), metadata=None),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
@pytest.mark.parametrize("pillow_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_oversized_file_is_refused_before_decoding(path, name, pillow_limit, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    path.write_bytes(OVERSIZED_FILES[name]())
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableImageError, match=r"image\.dat.*exceeds limit"):
            read_image(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_tiff_with_missing_strips_is_refused(path):
    path.write_bytes(pack_tiff(zlib.compress(bytes(64)), 8, 1000, {259: 8, 278: 8}))
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(path)


STACK = np.moveaxis(RGB, 2, 0)
COMPLETE_FILES = {
    "avif": lambda: encode_with_pillow("AVIF"),
    "16-bit png": lambda: pack_png(RGB * np.uint16(257)),
    "tiff": lambda: encode_with_tifffile(RGB),
    "lzw tiles": lambda: encode_with_tifffile(RGB, compression="lzw", tile=(16, 16)),
    "jpeg tiff": lambda: encode_with_tifffile(RGB, compression="jpeg"),
    "ccitt tiff": lambda: encode_with_pillow("TIFF", "1", compression="group4"),
    "imagej channels": lambda: encode_with_tifffile(STACK, imagej=True),
    "ome channels": lambda: encode_with_tifffile(STACK, ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
    "tiff stack": lambda: encode_with_tifffile(STACK, photometric="minisblack", metadata=None),
    "single-page imagej stack": lambda: encode_with_tifffile(
        STACK, imagej=True, truncate=True, metadata={"axes": "ZYX"}
    ),
}


@pytest.mark.parametrize("name", COMPLETE_FILES)
def test_truncated_file_is_refused(path, name):
    data = COMPLETE_FILES[name]()
    for length in (4, 8, 20, 100, *(len(data) * percent // 100 for percent in (25, 50, 75, 85))):
        path.write_bytes(data[:length])
        with pytest.raises(UnreadableImageError, match=r"image\.dat"):
            read_image(path)
