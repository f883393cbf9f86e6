import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kornia.feature import SIFTDescriptor
from torch.nn import functional as F
from torch.testing import assert_close

import deepvis
from benchmarks import vlfeat
from deepvis import dense_sift
from deepvis.coding import sift
from deepvis.toolbox.training import make_generator


def waves(shift=0.0):
    """A smooth 96 by 96 image that can be sampled between its pixels."""
    generator, line = make_generator(0), torch.arange(96.0) + shift
    frequencies, phases = 0.25 * torch.randn(2, 40, generator=generator), 6 * torch.rand(40, generator=generator)
    return torch.sin(torch.cartesian_prod(line, line) @ frequencies + phases).sum(1).view(96, 96)


@pytest.mark.parametrize("patch", [16, 32])
def test_it_agrees_with_kornia(patch):
    patches = waves().unfold(0, patch, 8).unfold(1, patch, 8).reshape(-1, 1, patch, patch)
    theirs = SIFTDescriptor(patch, rootsift=False)(patches).view(-1, 8, 16).mT.flatten(1)
    assert F.cosine_similarity(dense_sift(waves(), patch=patch).flatten(0, 1), theirs).mean() > 0.95


@pytest.mark.skipif(not vlfeat.LIBRARY, reason="VLFeat is not installed")
def test_it_agrees_with_vlfeat():
    # VLFeat centres its first cell on pixel 0, and we centre ours on 1.5.
    theirs = torch.from_numpy(vlfeat.dense_sift(waves(1.5).numpy(), 8)).view(11, 11, 128)
    assert F.cosine_similarity(dense_sift(waves()), theirs, dim=-1)[1:-1, 1:-1].min() > 0.98


def test_the_bins_add_up_to_the_gradient(generator):
    across, down = torch.randn(2, 1, 9, 9, generator=generator)
    bins = sift.orientation_bins(*sift.orientation_parts(across, down))[0].movedim(0, -1)
    angles = torch.arange(8) * torch.pi / 4
    assert_close((bins @ angles.cos(), bins @ angles.sin()), (across[0], down[0]))
    assert ((bins > 1e-6).sum(-1) <= 2).all()


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 20), st.sampled_from([8, 16, 24]))
def test_any_grid_matches_the_descriptors_of_its_frames(height, width, step, patch):
    image = torch.rand(height, width, generator=make_generator(0))
    grid = dense_sift(image, step, patch, floor=0)
    assert grid.shape == (max(height - patch, 0) // step + 1, max(width - patch, 0) // step + 1, 128)
    assert_close(grid.flatten(0, 1), sift.sift_at(image, sift.dense_frames(height, width, step, patch), floor=0))


def test_a_quarter_turn_moves_cells_and_bins():
    turned = dense_sift(waves()).unflatten(2, (4, 4, 8)).rot90(1, (0, 1)).rot90(1, (2, 3)).roll(-2, 4)
    assert_close(dense_sift(waves().rot90()), turned.flatten(2), atol=1e-5, rtol=0)


def test_images_in_a_batch_do_not_affect_each_other():
    images = torch.stack([waves(), 1000 * waves(7), torch.zeros(96, 96)])
    assert_close(sift.dense_sift_batch(images, floor=1), torch.stack([dense_sift(i, floor=1) for i in images]))


def test_flat_patches_stay_short():
    image = torch.cat([waves(), 1e-4 * waves()], dim=1)
    lengths = dense_sift(image).norm(dim=-1)
    assert_close(lengths[:, :10], torch.ones(11, 10))
    assert lengths[:, 14:].max() < 0.01
    assert sift.sift_at(image, torch.tensor([[48, 150, 16]])).norm() < 0.01
    assert not dense_sift(np.full((40, 40), 7)).any()


def test_it_is_differentiable():
    image, direction = waves()[:24, :24].clone().requires_grad_(), waves(3)[:24, :24]
    (gradient,) = torch.autograd.grad(dense_sift(image).sum(), image)
    slope = (dense_sift(image + 1e-3 * direction).sum() - dense_sift(image - 1e-3 * direction).sum()) / 2e-3
    assert_close((gradient * direction).sum(), slope, rtol=0.05, atol=0)


def test_keypoints_find_a_blob_and_nothing_in_a_flat_image():
    rows, columns = np.indices((100, 120))
    frames = sift.keypoint_frames(np.exp(-((rows - 30) ** 2 + (columns - 80) ** 2) / 50))
    assert (frames[:, :2] - torch.tensor([30, 80])).abs().sum(1).min() <= 2
    assert sift.sift_at(np.zeros((50, 50)), sift.keypoint_frames(np.zeros((50, 50)))).shape == (0, 128)


def test_random_frames_lie_inside_the_image(generator):
    frames = sift.random_frames(60, 90, 2000, generator)
    assert (frames[:, :2] - frames[:, 2:] // 2).amin(0).tolist() == [0, 0]
    assert (frames[:, :2] + frames[:, 2:] // 2).amax(0).tolist() == [60, 90]


def test_macro_features_with_spacing_and_on_a_grid_that_is_too_small():
    grid = torch.arange(20.0).view(4, 5, 1)
    assert sift.macro_features(grid, spacing=3).tolist() == [[[0, 3, 15, 18], [1, 4, 16, 19]]]
    assert sift.macro_features(grid[:1, :2]).tolist() == [[[0, 1, 0, 1]]]


@pytest.mark.parametrize(("step", "patch"), [(8, 16), (3, 8), (10, 40)])
def test_a_large_image_taken_in_strips_has_no_seams(step, patch, monkeypatch):
    grey = torch.rand(1303, 611, generator=torch.Generator().manual_seed(0))
    in_strips = deepvis.dense_sift(grey, step, patch)
    monkeypatch.setattr("deepvis.coding.sift.by_strips", lambda summarise, images, top, *_: summarise(images, top))
    assert_close(in_strips, deepvis.dense_sift(grey, step, patch))
