import struct
import unicodedata
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from deepvis import dense_sift, read_folder
from deepvis.toolbox.images import UnreadableImageError, read_colour, read_image, to_grey


def likeness(source, picture):
    """The mean cosine between the descriptors of two images, over the patches that are not flat."""
    ours, expected = dense_sift(read_image(source)), dense_sift(read_image(picture))
    return F.cosine_similarity(ours, expected, dim=-1)[expected.norm(dim=-1) > 0.99].mean()


def with_reversed_palette(picture):
    image = Image.fromarray(255 - picture)
    image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    return image


@pytest.mark.parametrize(
    "form",
    [
        lambda p: p.astype(np.uint16) * 257,
        lambda p: p.astype(">u2") * 16,
        lambda p: p / 255,
        lambda p: p * 1e20,
        lambda p: p * 1e-28,
        lambda p: (p / 127.5 - 1).astype(np.float16),
        lambda p: p[..., None],
        lambda p: np.dstack([p] * 3)[..., ::-1],
        lambda p: np.dstack([p, p, p, np.full_like(p, 255)]),
        lambda p: torch.tensor(p).expand(3, -1, -1),
        lambda p: np.broadcast_to(p, p.shape),
        lambda p: Image.fromarray(p).convert("CMYK"),
        with_reversed_palette,
    ],
)
def test_arrays_of_every_kind_match(form, picture):
    assert likeness(form(picture), picture) > 0.9999
    assert (dense_sift(form(picture)) - dense_sift(picture)).abs().mean() < 1e-3


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", mode) for mode in ("L", "LA", "RGB", "RGBA", "P")]
    + [("tif", mode) for mode in ("L", "RGB", "CMYK", "F", "I")]
    + [("JPG", "L"), ("jpg", "RGB"), ("jpg", "CMYK"), ("bmp", "P"), ("bmp", "RGB"), ("webp", "RGB"), ("gif", "P")],
)
def test_files_of_every_kind_match(suffix, mode, picture, tmp_path):
    lossy = {"quality": 98} if suffix.lower() in ("jpg", "webp") else {}
    Image.fromarray(picture).convert(mode).save(path := tmp_path / f"é a.{suffix}", **lossy)
    assert likeness(path, picture) > (0.99 if lossy else 0.9999)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_twelve_bits_in_a_sixteen_bit_file(suffix, channels, picture, tmp_path):
    rgb = np.dstack([picture, picture[::-1], picture[:, ::-1]][:channels])
    cv2.imwrite(path := str(tmp_path / f"scope.{suffix}"), rgb[..., ::-1].astype(np.uint16) * 16)
    assert likeness(path, rgb) > 0.9999


def test_a_drawing_held_in_the_alpha_channel(picture, tmp_path):
    Image.fromarray(np.dstack([0 * picture] * 3 + [255 - picture])).save(tmp_path / "ink.png")
    assert likeness(tmp_path / "ink.png", picture) > 0.9999


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_the_orientation_tag_is_obeyed(suffix, picture, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture)).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    assert likeness(path, picture) > 0.9


def test_a_48_megapixel_photograph_with_a_preview(picture, tmp_path):
    large, exif = Image.fromarray(picture).resize((8000, 6000), Image.Resampling.BILINEAR), Image.Exif()
    exif[0x0112] = 3
    options = {"exif": exif, "save_all": True, "append_images": [Image.new("L", (80, 60))]}
    large.rotate(180).save(tmp_path / "phone.jpg", "MPO", **options)
    assert likeness(tmp_path / "phone.jpg", large.resize((300, 225))) > 0.99


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "F", "I;16"])
def test_a_large_file_without_a_quick_draft(mode, picture, tmp_path):
    large = Image.fromarray(picture).resize((2003, 1602), Image.Resampling.BILINEAR)
    large.convert(mode).save(tmp_path / "scan.tif")
    assert likeness(tmp_path / "scan.tif", np.array(large)) > 0.995


def test_grayscale_is_luma_over_a_white_background():
    red_and_transparent = np.array([[[255, 0, 0, 255], [0, 0, 0, 0]]], dtype=np.uint8)
    assert to_grey(red_and_transparent).round().tolist() == [[76, 255]]


def test_large_pil_image_is_resized_to_max_side():
    assert read_image(Image.new("CMYK", (3000, 2000))).shape == (200, 300)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.25, 0.5], [0.25, 0.5]), ([100, 400], [0.25, 1]), ([-2, 0, 6], [0, 0.25, 1])],
)
def test_read_colour_maps_floats_to_the_unit_range(values, expected, tmp_path):
    Image.fromarray(np.array([values], np.float32)).save(tmp_path / "float.tif")
    assert read_colour(tmp_path / "float.tif")[:, 0].tolist() == [expected] * 3


def test_missing_file_is_named(tmp_path):
    with pytest.raises(UnreadableImageError, match=r"missing\.jpg: No such file"):
        read_image(tmp_path / "missing.jpg")


def png_header(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"), (png_header(20_000), "exceeds limit")],
)
def test_unreadable_files_are_named_with_their_cause(content, cause, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=f"bad.jpg.*{cause}"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_truncated_file_is_refused(suffix, picture, tmp_path):
    Image.fromarray(picture).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableImageError, match=f"cut.{suffix}"):
        read_image(path)


def test_a_tiff_stack_is_refused(picture, tmp_path):
    frame = Image.fromarray(picture)
    frame.save(tmp_path / "stack.tif", save_all=True, append_images=[frame])
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(tmp_path / "stack.tif")


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.full((20, 20), np.nan), "NaN"), (np.zeros(9), r"\(9,\)"), (np.zeros((9, 9, 9)), "C <= 4"), (None, "numbers")],
)
def test_bad_arrays_name_their_cause(array, cause):
    for reader in (read_image, dense_sift):
        with pytest.raises(ValueError, match=cause):
            reader(array)


def test_clutter_changes_neither_classes_nor_images(folder):
    clean = read_folder(folder)
    clutter = ".DS_Store brick/Thumbs.db brick/._00.png brick/.ipynb_checkpoints/00.png __MACOSX/brick/00.png"
    for name in [*clutter.split(), "grass/notes.txt", "cover.jpg"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    found = read_folder(folder)
    assert (found.paths, found.labels.tolist()) == (clean.paths, clean.labels.tolist())
    assert [path.name for path in found.ignored] == ["cover.jpg", "notes.txt"]


def test_nested_folders_accents_capitals_and_formats_that_we_cannot_read(tmp_path):
    for name in ("a b/2019/x.JPG", "a b/y.HEIC", unicodedata.normalize("NFD", "café/z.Jpeg")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert read_folder(tmp_path).labels.tolist() == ["a b", "a b", "café"]


def test_linked_folders_are_followed_but_not_in_circles(folder):
    (folder / "brick" / "loop").symlink_to(folder)
    (folder / "wall").symlink_to(folder / "brick")
    assert np.unique(read_folder(folder).labels, return_counts=True)[1].tolist() == [8, 8, 8, 8]
