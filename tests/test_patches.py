import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.decomposition import PCA
from torch.testing import assert_close

from deepvis.toolbox import patches as collections
from deepvis.toolbox.images import UnreadableImageError, read_colour
from deepvis.toolbox.patches import Whitener, colour_photograph, natural_images, normalise_contrast, sample_patches
from deepvis.toolbox.profiles import Profile


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPVIS_DATA", str(tmp_path))
    return tmp_path


def write(path, rgb, dtype=np.uint8, size=(12, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), np.full((*size, 3), rgb[::-1], dtype))


def test_kyoto_keeps_sixteen_bits_and_holds_out_whole_images(data):
    for number in range(10):
        write(data / "kyoto" / f"{number}.png", (number, 300, 65535), np.uint16)
    images = natural_images(Profile("full", True, 1, 1, 1, 1, 1, 1))
    assert images.train[0].shape == (3, 24, 32)
    assert_close(images.test[0][:, 5, 5] * 65535, torch.tensor([4.0, 300, 65535]))
    numbers = [[round(65535 * image[0, 5, 5].item()) for image in part] for part in images[1:]]
    assert numbers == [[0, 1, 2, 3, 5, 6, 7, 8], [4, 9]]


def test_mcgill_reads_every_category_and_shrinks(data):
    write(data / "mcgill/Flowers/merry_flower0001.tif", (255, 0, 51), size=(60, 80))
    write(data / "mcgill/Winter/pippin0002.tif", (0, 0, 255))
    (data / "mcgill/readme.txt").write_text("not a picture")
    flower, winter = collections.mcgill(max_side=40)
    assert (flower.shape, winter.shape) == ((3, 30, 40), (3, 12, 16))
    assert_close(flower[:, 0, 0], torch.tensor([1, 0, 0.2]))


def test_aloi_orders_the_lamps_and_names_a_missing_file(data):
    lamps = [*range(110, 200, 10), 210, 230, 250]
    for lamp in lamps:
        write(data / f"aloi/7/7_i{lamp}.png", (lamp, 0, 0))
    (stack,) = collections.aloi([7])
    assert (255 * stack[:, 0, 0, 0]).round().tolist() == lamps[:11]
    assert sample_patches([stack], 5, 10).shape == (5, 11, 3, 10, 10)
    with pytest.raises(UnreadableImageError, match="8_i110"):
        collections.aloi([8])


@pytest.mark.parametrize(("name", "address"), [("kyoto", "kyoto_natim"), ("mcgill", "mcgill.ca")])
def test_a_missing_collection_says_where_to_get_it(data, name, address):
    with pytest.raises(FileNotFoundError, match=f"{address}.*DEEPVIS_DATA"):
        getattr(collections, name)()
    (data / name).mkdir()
    with pytest.raises(FileNotFoundError, match="no images"):
        getattr(collections, name)()


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [("RGB", (255, 0, 0), "jpg", [1, 0, 0]), ("L", 51, "png", [0.2] * 3), ("RGBA", (0, 0, 0, 0), "png", [1] * 3)],
)
def test_files_of_any_mode_come_out_as_rgb(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (64, 64), colour).save(path := tmp_path / f"image.{suffix}")
    assert read_colour(path, 8)[:, 4, 4].tolist() == pytest.approx(expected, abs=0.01)


def test_patches_are_squares_of_their_images_and_reach_every_place(generator):
    images = [torch.arange(60.0).view(2, 5, 6), 100 + torch.arange(60.0).view(2, 5, 6)]
    patches = sample_patches(images, 401, 3, generator)
    corners = patches[:, 0, 0, 0]
    assert torch.equal(patches - corners[:, None, None, None], images[0][:, :3, :3].expand_as(patches))
    assert (corners < 100).tolist() == [True] * 201 + [False] * 200
    assert len(corners.unique()) == 2 * 3 * 4
    with pytest.raises(ValueError, match="Cannot cut"):
        sample_patches(images, 10, 6)


def test_whitening_agrees_with_scikit_learn(generator):
    patches = sample_patches([colour_photograph()], 2000, 6, generator).double()
    whitener, rows = Whitener(patches, 20), normalise_contrast(patches).numpy()
    pca = PCA(20, whiten=True, svd_solver="full").fit(rows)
    white = whitener(patches)
    np.testing.assert_allclose(white.abs(), abs(pca.transform(rows)), atol=1e-6)
    restored = whitener.to_pixels(white).flatten(1) + whitener.centre
    np.testing.assert_allclose(restored, pca.inverse_transform(pca.transform(rows)), atol=1e-6)
    assert_close(whitener(patches + 0.3), white)


def test_whitening_refuses_what_it_cannot_do(generator):
    grey = torch.rand(500, 1, 4, 4, generator=generator).expand(-1, 3, -1, -1)
    with pytest.raises(ValueError, match="vary in 15 directions"):
        Whitener(grey, 20)
    with pytest.raises(ValueError, match="must end in"):
        Whitener(grey, 5)(grey.movedim(1, -1))
