import math

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares
from skimage.color import rgb2hsv
from skimage.filters import gabor_kernel

from deepvis.regularize.gabor import (
    colour_kinds,
    fit_gabors,
    gabor,
    neighbour_correlation,
    on_circle,
    pinwheels,
    saturation,
)


@pytest.mark.parametrize("part", [np.real, np.imag])
@pytest.mark.parametrize(("angle", "frequency"), [(0.0, 0.15), (0.7, 0.3), (1.6, 0.2), (2.9, 0.12)])
def test_scikit_images_kernels_are_recovered(part, angle, frequency):
    kernel = part(gabor_kernel(frequency, angle, sigma_x=1.8, sigma_y=2.5, n_stds=8))
    row, column = np.array(kernel.shape) // 2
    fit = fit_gabors(torch.tensor(kernel[None, row - 4 : row + 8, column - 7 : column + 5]))
    assert fit.explained.item() > 0.999
    assert fit.position[0].tolist() == pytest.approx([7, 4], abs=0.02)
    assert fit.frequency.item() == pytest.approx(frequency, abs=0.005)
    assert abs(math.sin(fit.orientation.item() - angle)) < 0.01


def test_noisy_fits_are_as_good_as_scipys_started_at_the_truth(generator):
    low, high = torch.tensor([[2, 2, 0, 0.1, 0.3, 0.3, 0.5, -1], [7, 7, 3.1, 0.35, 1, 1, 1, 1]]).double()
    truth = low.lerp(high, torch.rand(12, 8, generator=generator).double())
    pictures = gabor(truth, 10)[0] + 0.05 * torch.randn(12, 10, 10, generator=generator)
    for start, picture, ours in zip(truth, pictures, fit_gabors(pictures.float()).pictures, strict=True):
        theirs = least_squares(lambda p, w=picture: (gabor(torch.tensor(p)[None], 10)[0] - w).flatten().numpy(), start)
        assert (ours - picture).square().sum() < 1.01 * 2 * theirs.cost


@pytest.mark.parametrize("pictures", [torch.zeros(1, 5, 5), torch.full((1, 5, 5), math.nan), torch.ones(1, 4, 5)])
def test_unusable_pictures_are_refused(pictures):
    with pytest.raises(ValueError, match="icture"):
        fit_gabors(pictures)


def test_the_correlation_is_pearsons_over_the_pairs(generator):
    grid = torch.rand(5, 7, generator=generator).cumsum(1).numpy()
    others = [np.roll(grid, step, axis) for step in (1, -1) for axis in (0, 1)]
    expected = np.corrcoef(np.ravel([grid] * 4), np.ravel(others))[0, 1]
    assert neighbour_correlation(torch.tensor(grid).flatten(), (5, 7)) == pytest.approx(expected, abs=1e-5)


def test_orientations_wrap_and_a_common_one_earns_nothing(generator):
    ramp = (torch.arange(20) * math.pi / 20).repeat(20)
    assert neighbour_correlation(on_circle(ramp), (20, 20)) == pytest.approx((1 + math.cos(math.pi / 10)) / 2)
    upright = 0.1 * torch.randn(400, generator=generator) % math.pi
    assert abs(neighbour_correlation(on_circle(upright), (20, 20))) < 0.12


def test_a_pinwheel_is_found_where_it_was_put():
    y, x = torch.meshgrid(torch.arange(8) - 2.5, torch.arange(9) - 4.5, indexing="ij")
    turns = pinwheels((y.atan2(x) / 2 % math.pi).flatten(), (8, 9))
    assert turns[:-1, :-1].nonzero().tolist() == [[2, 4]]
    assert (turns[2, 4], turns.sum()) == (1, 0)


def test_saturation_agrees_with_scikit_image(generator):
    filters = torch.randn(4, 3, 6, 6, generator=generator)
    expected = [rgb2hsv((0.5 + 0.5 * f / f.abs().max()).movedim(0, -1).numpy())[..., 1].mean() for f in filters]
    np.testing.assert_allclose(saturation(filters), expected, atol=1e-5)


def test_colour_kinds():
    edge = torch.linspace(-1, 1, 6).expand(6, 6)
    colours = torch.tensor([[1, 0.9, 0.8], [-1, 0.7, 0], [0.4, 0.4, -1], [1, -1, 0]])[..., None, None]
    assert colour_kinds(colours * torch.stack([edge, edge, edge, edge.abs()])[:, None]).tolist() == [0, 1, 2, 3]
