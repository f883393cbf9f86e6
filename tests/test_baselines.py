import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.decomposition import sparse_encode
from sklearn.mixture import GaussianMixture
from sklearn.svm import LinearSVC
from torch.testing import assert_close

from deepvis.coding.aggregation import FisherCoder, VLADCoder
from deepvis.coding.bag_of_words import LEVELS, average_pyramid
from deepvis.coding.baselines import SparseCoder, intersection_kernel, kernel_accuracies, local_linear_codes
from deepvis.coding.classification import BIAS_INPUT, mean_class_accuracy, split_per_class
from deepvis.coding.dictionaries import SpheredInputs


def test_llc_solves_its_constrained_problem(generator):
    words, x = torch.randn(20, 8, generator=generator).double(), torch.randn(5, 8, generator=generator).double()
    for point, code in zip(x, local_linear_codes(x, words, 4, ridge=0), strict=True):
        nearest = (words - point).norm(dim=1).argsort()[:4]
        offsets = (words[nearest] - point).numpy()
        sums_to_one = {"type": "eq", "fun": lambda z: z.sum() - 1}
        best = minimize(
            lambda z, o=offsets: np.square(z @ o).sum(), np.full(4, 0.25), constraints=sums_to_one, tol=1e-12
        )
        np.testing.assert_allclose(code[nearest], best.x, atol=1e-4)
        assert code.count_nonzero() == 4


def test_llc_survives_a_descriptor_that_equals_all_its_words():
    assert_close(local_linear_codes(torch.zeros(1, 3), torch.zeros(4, 3), 2).sum(), torch.tensor(1.0))


def test_scspm_codes_are_the_magnitudes_of_scikit_learns(generator):
    x = torch.nn.functional.normalize(torch.randn(300, 12, generator=generator))
    coder = SparseCoder(12, 20, updates=5).fit(x, generator)
    expected = sparse_encode(x.double().numpy(), coder.decoder.weight.double().numpy(), alpha=0.15)
    np.testing.assert_allclose(coder(x.view(20, 15, 12)).flatten(0, 1), np.abs(expected), atol=0.03)


def test_the_intersection_svm_is_a_linear_one_on_unary_counts():
    random, labels = np.random.default_rng(0), np.arange(150) % 3
    counts = random.binomial(6, 0.4 + 0.08 * np.eye(3, 12)[labels])
    train, test = split = split_per_class(labels, 20, 0)
    unary = (counts[..., None] > np.arange(6)).reshape(150, -1) / np.sqrt(counts.sum(1).mean())
    unary -= unary[train].mean(0)
    reference = LinearSVC(C=10, intercept_scaling=BIAS_INPUT, tol=1e-8, max_iter=10**5).fit(unary[train], labels[train])
    (ours,) = kernel_accuracies(intersection_kernel(torch.tensor(counts).float()), labels, [split])
    assert ours == pytest.approx(mean_class_accuracy(labels[test], reference.predict(unary[test])))


def test_the_mixture_is_the_one_that_scikit_learn_finds(generator):
    descriptors = torch.rand(600, 6, generator=generator) + (torch.arange(600) % 2)[:, None]
    start, end = (FisherCoder(SpheredInputs(6, 4), 3, n).fit(descriptors, generator.manual_seed(1)) for n in (0, 5))
    begin = {"means_init": start.clusters.words, "weights_init": np.full(3, 1 / 3), "precisions_init": np.ones((3, 4))}
    reference = GaussianMixture(3, covariance_type="diag", max_iter=5, tol=0, **begin)
    with pytest.warns(UserWarning, match="converge"):
        reference.fit(end.inputs(descriptors).double())
    np.testing.assert_allclose(end.clusters.words, reference.means_, atol=1e-3)
    np.testing.assert_allclose(end.variances, reference.covariances_.clip(1e-2), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (7, 5)])
def test_vlad_sums_differences_from_the_nearest_word(shape, generator):
    coder = VLADCoder(SpheredInputs(6, 4), 3).fit(torch.rand(50, 6, generator=generator), generator)
    grid = torch.rand(2, *shape, 6, generator=generator)
    differences = coder.inputs(grid)[..., None, :] - coder.clusters.words
    nearest = torch.nn.functional.one_hot(differences.norm(dim=-1).argmin(-1), 3)
    literal = average_pyramid((nearest[..., None] * differences).flatten(-2))
    assert_close(coder.average_pooled(grid, LEVELS), literal, atol=1e-5, rtol=0)
