"""Coders, solvers and estimators on a CUDA card, against the CPU."""

import copy
from importlib.resources import files

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import deepvis
from benchmarks.synthetic import blotches, stripes
from deepvis import RBM, BagOfWordsClassifier, DeepBeliefClassifier, RBMEncoder, SparseSelective, SpreadClassifier
from deepvis.coding.aggregation import FisherCoder, VLADCoder
from deepvis.coding.bag_of_words import BagOfWords, Extractor, KMeansCoder
from deepvis.coding.baselines import LLCCoder, SparseCoder, intersection_kernel
from deepvis.coding.classification import LinearSVM
from deepvis.coding.dictionaries import L1Inputs, RBMDictionary, SpheredInputs
from deepvis.coding.sift import dense_frames, sift_at
from deepvis.deep.dbn import LabelRBM, class_probabilities
from deepvis.pooling.convolutional import ConvolutionalNet, Crops, Pixels
from deepvis.pooling.latent import LatentSVM
from deepvis.regularize.gabor import fit_gabors
from deepvis.shallow import likelihood
from deepvis.shallow.sparse_coding import L1, coding_objective, lasso
from deepvis.toolbox.training import make_generator

GREYS = torch.rand(6, 64, 72, generator=make_generator(0))


def assert_near(found, expected, tolerance=1e-3):
    found, expected = (torch.as_tensor(each).cpu().double() for each in (found, expected))
    assert (found - expected).norm() < tolerance * expected.norm()


def test_sift_agrees():
    assert_near(deepvis.dense_sift(GREYS[0].cuda(), 4), deepvis.dense_sift(GREYS[0], 4), 1e-5)
    assert_near(sift_at(GREYS[0].cuda(), dense_frames(64, 72)), sift_at(GREYS[0], dense_frames(64, 72)), 1e-5)


@pytest.mark.parametrize("pooling", ["max", "average"])
@pytest.mark.parametrize(
    "coder",
    [
        lambda: KMeansCoder(128, 16),
        lambda: LLCCoder(128, 16),
        lambda: SparseCoder(128, 16, updates=10),
        lambda: RBMDictionary(L1Inputs(128), 16, updates=10),
        lambda: RBMDictionary(SpheredInputs(128), 16, updates=10),
        lambda: VLADCoder(SpheredInputs(128, 8), 4),
        lambda: FisherCoder(SpheredInputs(128, 8), 4),
        lambda: ConvolutionalNet(16, 4, updates=5),
    ],
)
@torch.no_grad()
def test_a_coder_fitted_on_the_card_codes_alike_on_the_cpu(coder, pooling):
    coder = coder().cuda()
    sampler, extractor = (Crops(), Pixels()) if isinstance(coder, ConvolutionalNet) else (Extractor(4),) * 2
    coder.fit(sampler(GREYS.cuda()).flatten(0, 2), make_generator(0, "cuda"))
    bag = BagOfWords(extractor, coder, pooling).cuda()
    assert_near(bag(GREYS.cuda()), copy.deepcopy(bag).cpu()(GREYS), 2e-2 if isinstance(coder, SparseCoder) else 1e-3)


def test_the_lasso_reaches_the_same_objective():
    x, atoms = torch.randn(2, 60, 20, generator=make_generator(0))
    objectives = (
        coding_objective(x, lasso(x.to(on), atoms.to(on), 0.5).cpu(), atoms, L1(0.5)) for on in ("cuda", "cpu")
    )
    assert_near(*objectives)


@pytest.mark.parametrize(
    ("rows", "tolerance"),
    [(300, 0.01), (2500, 0.05), (3000, 0.01)],
    ids=["by the Gram matrix", "by blocks", "by weights"],
)
def test_the_svm_agrees(rows, tolerance):
    x, y = map(torch.from_numpy, blotches(rows, 300))
    assert_near(LinearSVM(300, 10).fit(x.cuda(), y)(x.cuda()), LinearSVM(300, 10).fit(x, y)(x), tolerance)


def test_the_analyses_agree():
    torch.manual_seed(0)
    rbm, top, x = RBM(12, 6), LabelRBM(12, 3, 6), torch.rand(30, 12).round()
    waves = (torch.arange(8.0) * torch.tensor([0.8, 1.2])[:, None, None]).sin() * torch.hann_window(8)[:, None]

    def results(on):
        rows, candidates = x.to(on), x.to(on)[:, None].expand(-1, 2, -1)
        return [
            likelihood.log_likelihood(rbm.to(on), rows),
            likelihood.pseudo_likelihood(rbm, rows),
            likelihood.annealed_log_partition(rbm, rows.mean(0), 200).log_z,
            class_probabilities(top.to(on), rows),
            intersection_kernel(rows),
            LatentSVM(12, 2).fit(candidates, x[:, 0].long())(candidates),
            fit_gabors(waves.to(on)).explained,
        ]

    for found, expected in zip(results("cuda"), results("cpu"), strict=True):
        assert_near(found, expected, 0.02)


def test_tempering_lowers_the_free_energy_of_the_data():
    rbm, x = RBM(30, 8).cuda(), torch.from_numpy(blotches(50, 30)[0]).cuda().round()
    learner, before = likelihood.ParallelTempering(rbm), likelihood.log_likelihood(rbm, x).mean()
    for _ in range(30):
        learner.step(x, 0.1)
    assert likelihood.log_likelihood(rbm, x).mean() > before + 1


BRIEF = {"pretrain_epochs": 5, "epochs": 30, "noise": 0.1}
ESTIMATORS = {
    "encoder": RBMEncoder(32, SparseSelective(), epochs=3),
    "belief": DeepBeliefClassifier((40, 30), top_down_epochs=2, **BRIEF),
    "spread": SpreadClassifier((40, 30), spread_epochs=5, **BRIEF),
    **{preset: BagOfWordsClassifier(preset, n_words=32) for preset in ("fast", "balanced", "best", "thesis")},
    "tailored": BagOfWordsClassifier("fast", n_words=32, rotations=3, learn_pooling=True, fine_tune=True),
}


def data_for(estimator, seed):
    return (
        stripes(24, 64, 80, seed=seed)
        if isinstance(estimator, BagOfWordsClassifier)
        else blotches(1000, 100, seed=seed)
    )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_is_repeatable_and_opens_on_a_cpu(name, tmp_path):
    estimator = clone(ESTIMATORS[name]).set_params(random_state=0, device="cuda")
    (X, y), (X_new, y_new) = data_for(estimator, 0), data_for(estimator, 1)
    features = estimator.fit(X, y).transform(X_new)
    np.testing.assert_array_equal(clone(estimator).fit(X, y).transform(X_new), features)
    estimator.save(tmp_path / "model")
    assert_near(deepvis.load(tmp_path / "model", device="cpu").transform(X_new), features)
    if name not in ("encoder", "thesis"):
        assert estimator.score(X_new, y_new) > 0.9
    if isinstance(estimator, BagOfWordsClassifier):
        explanation = estimator.explain(X_new[0])
        assert_close(float(explanation.heat.sum() + explanation.rest), explanation.score, rtol=0, atol=1e-3)


def test_a_stream_learns_on_the_card():
    encoder, x = RBMEncoder(32, device="cuda", random_state=0), blotches(50_000, 100)[0]
    for chunk in np.split(x, 5):
        encoder.partial_fit(chunk)
    assert encoder.history_.loss[-1] < encoder.history_.loss[0]
    assert encoder.gibbs(x[:5]).shape == (5, 100)
    assert np.isfinite(encoder.score_samples(x[:5])).all()


class Census(TorchDispatchMode):
    """Notes the operations that run on the card, and the types of their results."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        tensors = (each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.is_cuda)
        self.seen |= {(operation.name().removeprefix("aten::"), each.dtype) for each in tensors}
        return result


def test_the_estimators_use_nothing_that_apples_mps_lacks():
    """MPS has no float64, and PyTorch's own table of operations says which kernels it has."""
    yaml = pytest.importorskip("yaml")
    table = yaml.safe_load((files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text())
    entries = {entry["func"].split("(")[0]: entry for entry in table}

    def on_mps(name):
        entry = entries[entries[name].get("structured_delegate", name)]
        backends = " ".join(entry.get("dispatch", ["Composite"]))
        return any(key.strip(",") == "MPS" or key.startswith("Composite") for key in backends.split())

    with Census() as census:
        for name in ("encoder", "belief", "spread", "balanced", "tailored"):
            X, y = data_for(ESTIMATORS[name], 0)
            clone(ESTIMATORS[name]).set_params(device="cuda").fit(X, y).transform(X)
    assert len(census.seen) > 50
    assert not {name for name, dtype in census.seen if dtype == torch.float64 or not on_mps(name)}
