"""The pooling function against its literal form, and the modules that are built on it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from deepvis.coding.bag_of_words import average_pyramid, max_pyramid
from deepvis.pooling.learned import LearnedPooling, pyramid_boxes, soft_pool
from deepvis.pooling.partitions import Rectangles, VectorialPooling, all_rectangles
from deepvis.pooling.soft_pyramid import SoftPyramid, fine_maxima
from deepvis.toolbox.training import make_generator

SIDES, SEEDS = st.integers(1, 11), st.integers(0, 999)
WINDOWS = [(slice(0, 4), slice(0, 5)), (slice(1, 3), slice(2, 5))]


def by_softmax(codes, betas, masks, within):
    pooled = []
    for window, beta, mask in zip(WINDOWS, betas, masks, strict=True):
        z = codes[:, *window].flatten(1, 2)[:, None]
        inside = (z > within[0]) & (z <= within[1]) if within else torch.ones_like(z, dtype=torch.bool)
        theta = (beta * z + mask.flatten(1).log()[..., None]).masked_fill(~inside, -1e9).softmax(2)
        pooled.append((theta * z * inside).sum(2))
    return torch.cat(pooled, 1)


@given(SEEDS, st.sampled_from([0.0, -3.0, 5.0, 500.0]), st.sampled_from([None, (0.2, 0.35), (2.0, 3.0)]))
def test_values_and_gradients_match_autograd_on_a_softmax(seed, beta, within):
    generator = make_generator(seed)
    codes, betas, *masks, slopes = (
        torch.rand(shape, generator=generator, dtype=torch.float64)
        for shape in [(2, 4, 5, 3), (2, 3), (2, 4, 5), (1, 2, 3), (2, 3, 3)]
    )
    codes, betas, *masks = inputs = [x.requires_grad_() for x in (codes - 0.2, beta * betas, *masks)]
    ours, expected = soft_pool(codes, WINDOWS, betas, masks, within), by_softmax(codes, betas, masks, within)
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(ours, inputs, slopes), torch.autograd.grad(expected, inputs, slopes))


@given(st.integers(4, 11), st.integers(4, 11), SEEDS)
def test_the_limits_are_the_average_and_the_maximum(rows, columns, seed):
    codes = torch.rand(1, rows, columns, 3, generator=make_generator(seed)).half()
    assert_close(LearnedPooling(pyramid_boxes(), 3)(codes), average_pyramid(codes.float()))
    assert_close(LearnedPooling(pyramid_boxes(), 3, 1e5)(codes), max_pyramid(codes), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: LearnedPooling(pyramid_boxes(), 3, 500),
        SoftPyramid,
        VectorialPooling,
        lambda: Rectangles(all_rectangles()),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (13, 7)])
@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_every_pooling_has_finite_gradients_on_any_grid(make, shape, scale, generator):
    pooling, codes = make(), (scale * torch.rand(2, *shape, 3, generator=generator)).requires_grad_()
    pooled = pooling(codes)
    assert pooled.isfinite().all()
    assert all(each.isfinite().all() for each in torch.autograd.grad(pooled.sum(), [codes, *pooling.parameters()]))
    assert pooling.to("meta")(codes.to("meta")).shape == pooled.shape


def test_the_backward_pass_keeps_nothing_larger_than_the_codes(generator):
    codes, kept = torch.rand(2, 32, 32, 64, generator=generator).half(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        LearnedPooling(pyramid_boxes(), 64, 5)(codes)
    assert sum(x.nbytes for x in kept) < 1.2 * codes.nbytes


def test_a_mask_picks_its_part_of_the_window_at_any_size():
    pooling = LearnedPooling(pyramid_boxes([1]), 1)
    pooling.raw_masks.data[0, 3] = 30  # top right
    for rows, columns in ((8, 8), (16, 40)):
        codes = torch.zeros(1, rows, columns, 1)
        codes[:, : rows // 2, columns // 2 :] = 1
        assert pooling(codes).item() == pytest.approx(1)


@given(SIDES, SIDES)
def test_a_uniform_code_fills_the_fine_cells_at_any_size(rows, columns):
    assert_close(fine_maxima(torch.full((1, rows, columns, 2), 0.3)), torch.full((1, 8, 8, 2), 0.3))


def test_one_level_ignores_position(generator):
    codes = torch.rand(1, 8, 8, 3, generator=generator)
    assert_close(SoftPyramid([1])(codes), SoftPyramid([1])(codes.roll((3, 2), (1, 2))))


def test_each_rectangle_holds_the_maximum_of_its_codes(generator):
    codes, boxes = torch.rand(1, 12, 8, 3, generator=generator), all_rectangles()
    literal = [codes[0, int(12 * t) : int(12 * b), int(8 * left) : int(8 * r)].amax((0, 1)) for t, b, left, r in boxes]
    pooling = Rectangles(boxes)
    assert_close(pooling(codes)[0] / pooling.log_gains.exp(), torch.stack(literal))
    pooling.log_gains.data[[70, 99]] += 0.1
    assert set(pooling.best(2).boxes) == {boxes[70], boxes[99]}
