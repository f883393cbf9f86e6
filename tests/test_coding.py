import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC
from torch.testing import assert_close

from deepvis.coding import bag_of_words as bow
from deepvis.coding import classification
from deepvis.coding.dictionaries import L1Inputs, RBMDictionary, SpheredInputs
from deepvis.toolbox.training import make_generator


@pytest.mark.parametrize("neighbours", [1, 3, None])
def test_assignment_matches_scipy(neighbours, generator):
    x, words = torch.rand(20, 6, generator=generator), torch.rand(9, 6, generator=generator)
    distances = cdist(x, words, "sqeuclidean")
    distances[distances.argsort().argsort() >= (neighbours or 9)] = np.inf
    np.testing.assert_allclose(bow.assign(x, words, neighbours, 4.0), softmax(-4 * distances, 1), atol=1e-5)


def test_kmeans_keeps_a_word_that_attracts_nothing():
    words = bow.lloyd(torch.tensor([[0.0], [2.0]]), torch.tensor([[0.5], [99.0]]), 3)
    assert words.tolist() == [[1.0], [99.0]]


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([(1,), (1, 2, 4), (3, 1, 6)]))
def test_pyramids_match_a_loop_over_cells(height, width, levels):
    codes, maxima, means = torch.randn(2, height, width, 3, generator=make_generator(0)), [], []
    for level in levels:
        rows, columns = ((2 * np.arange(n) + 1) * level // (2 * n) for n in (height, width))
        for row, column in np.ndindex(level, level):
            cell = codes[:, rows == row][:, :, columns == column].flatten(1, 2)
            cell = cell if cell.numel() else torch.zeros(2, 1, 3)
            maxima.append(cell.amax(1))
            means.append(cell.mean(1))
    assert_close(bow.max_pyramid(codes, levels), torch.stack(maxima, 1))
    assert_close(bow.average_pyramid(codes, levels), torch.stack(means, 1))


@pytest.mark.parametrize("inputs", [L1Inputs, SpheredInputs])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("auto", 0.03)])
def test_pooling_first_equals_coding_first(inputs, precision, tolerance, picture, generator, monkeypatch):
    monkeypatch.setenv("DEEPVIS_PRECISION", precision)
    grid = bow.Extractor()(torch.tensor(picture).float()[None])
    coder = RBMDictionary(inputs(128), 32, updates=50).fit(grid.flatten(0, 2), generator)
    for part in (grid, grid[:, :2, :3]):
        assert_close(coder.max_pooled(part, bow.LEVELS), bow.max_pyramid(coder(part)), atol=tolerance, rtol=0)


def test_sampling_takes_equally_from_each_image(picture):
    sample = bow.sample_descriptors([picture, np.zeros_like(picture)], bow.Extractor(), count=400)
    assert sample.shape == (400, 128)
    assert (sample.norm(dim=1) == 0).sum() in range(200, 210)


@pytest.mark.parametrize(("n_rows", "n_features"), [(60, 300), (300, 20)])
@pytest.mark.parametrize("cost", [0.1, 100.0])
def test_the_svm_matches_liblinear(n_rows, n_features, cost, generator):
    classes = torch.arange(n_rows) % 7 % 4
    x = torch.rand(n_rows, n_features, generator=generator) + 0.4 * torch.eye(n_features)[classes]
    svm = classification.LinearSVM(n_features, 4, cost).fit(x, classes)
    reference = LinearSVC(C=cost, intercept_scaling=classification.BIAS_INPUT, tol=1e-8, max_iter=10**6)
    expected = reference.fit(svm.standardise(x), classes).decision_function(svm.standardise(x))
    np.testing.assert_allclose(svm(x), expected, atol=5e-3)


@pytest.mark.parametrize("width", [200, 300], ids=["short rows", "long rows"])
def test_many_rows_need_no_gram_matrix(width, generator, monkeypatch):
    monkeypatch.delattr(classification, "gram_matrix")
    classes = torch.arange(2100) % 7 % 4
    x = torch.rand(2100, width, generator=generator) + 0.4 * torch.eye(width)[classes]
    svm = classification.LinearSVM(width, 4).fit(x.half(), classes)
    reference = LinearSVC(C=10, intercept_scaling=classification.BIAS_INPUT, tol=1e-8).fit(svm.standardise(x), classes)
    np.testing.assert_allclose(svm(x), reference.decision_function(svm.standardise(x)), atol=0.02)


@pytest.mark.parametrize("cost", [0.001, 10.0, 1e5])
def test_short_rows_with_repeated_and_constant_columns_are_fitted(cost, generator):
    classes = torch.arange(3000) % 3
    x = torch.rand(3000, 4, generator=generator) + 2 * torch.eye(4)[classes]
    x = torch.cat([x, x, torch.ones(3000, 2)], 1)
    assert torch.equal(classification.LinearSVM(10, 3, cost).fit(x, classes)(x).argmax(1), classes)


def test_mean_class_accuracy_matches_scikit_learn():
    truth, predicted = np.random.default_rng(0).choice(list("aaaabbc"), (2, 200))
    expected = balanced_accuracy_score(truth, predicted)
    assert classification.mean_class_accuracy(truth, predicted) == pytest.approx(expected)


def test_splits_are_balanced_disjoint_and_seeded():
    labels = np.repeat(["a", "b"], [9, 30])
    train, test = classification.split_per_class(labels, 5, seed=0)
    assert labels[train].tolist() == ["a"] * 5 + ["b"] * 5
    assert sorted([*train, *test]) == list(range(39))
    assert train.tolist() == classification.split_per_class(labels, 5, seed=0)[0].tolist()
    assert train.tolist() != classification.split_per_class(labels, 5, seed=1)[0].tolist()
    with pytest.raises(ValueError, match="Class a has 9"):
        classification.split_per_class(labels, 9, seed=0)


def test_the_protocol_reports_the_population_deviation():
    signatures, labels = torch.eye(2)[[0, 1, 0, 1, 1, 0]], np.array([0, 1, 0, 1, 0, 1])
    splits = [(np.array([0, 1]), np.array([2, 3])), (np.array([0, 1]), np.array([4, 5]))]
    assert str(classification.evaluate_signatures(signatures, labels, splits)) == "50.0 ± 50.0"


def test_sampling_reads_on_when_images_are_small(picture):
    assert len(bow.sample_descriptors([picture[:32, :32]] * 300, bow.Extractor(), count=1800)) in range(1782, 1801)


@pytest.mark.filterwarnings("error")
def test_rounding_never_turns_the_svm_into_a_saddle(generator):
    classes, axes = torch.arange(600) % 3, torch.randn(3, 1300, generator=generator)
    x = (torch.eye(3)[classes] + 0.2 * torch.randn(600, 3, generator=generator)) @ axes
    rounded, exact = (classification.LinearSVM(1300, 3, 100).fit(each, classes) for each in (x.half(), x))
    np.testing.assert_allclose(rounded(x), exact(x), atol=0.02)


@pytest.mark.filterwarnings("error")
def test_the_solver_stops_where_single_precision_does(generator):
    x = torch.randn(400, 1, generator=generator) + 0.05 * torch.randn(400, 6, generator=generator)
    signs, gram = torch.randn(400, 2, generator=generator).sign(), x @ x.T
    single, double = (classification.solve_dual(g, signs.to(g), 50.0) for g in (gram, gram.double()))
    np.testing.assert_allclose(gram @ (signs * single), gram.double() @ (signs * double), atol=0.05)


def by_least_squares(gram, signs, cost):
    triangle = torch.linalg.cholesky(signs * gram * signs[:, None] + torch.eye(len(gram)) / (2 * cost))
    return torch.from_numpy(nnls(triangle.T, torch.linalg.solve(triangle, torch.ones_like(signs)))[0])


@pytest.mark.parametrize("cost", [0.1, 10.0, 300.0])
def test_solving_on_the_supports_finds_what_scipy_finds(cost, generator):
    classes = torch.arange(240) % 4
    x = torch.nn.functional.normalize(torch.randn(240, 300, generator=generator) + torch.eye(300)[classes] * 4 + 1)
    signs, gram = 2.0 * torch.eye(4)[classes] - 1, x @ x.T
    expected = torch.stack([by_least_squares(gram.double(), column.double(), cost) for column in signs.T], 1)
    solved = classification.solve_on_supports(gram, signs, torch.ones_like(signs, dtype=torch.bool), 1 / (2 * cost))
    np.testing.assert_allclose(solved, expected, atol=2e-3)
