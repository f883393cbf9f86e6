"""Every trainer on a CUDA card: the CPU's result, no waiting, and the same result when replayed."""

import sys
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from deepvis import RBM, Explicit, SparseSelective, Temporal, Topographic
from deepvis.coding.bag_of_words import BagOfWords, Extractor
from deepvis.coding.dictionaries import RBMDictionary, SpheredInputs
from deepvis.coding.hierarchy import SharedRBM
from deepvis.deep import spread, top_down
from deepvis.deep.dbn import BeliefNet, GuessingRBM, LabelRBM, train_up_down
from deepvis.deep.fine_tuning import Noise, fine_tune
from deepvis.deep.spread_training import train_spread
from deepvis.estimators.base import KNOWN_REGULARIZERS
from deepvis.pooling.convolutional import AtEveryPosition, ConvolutionalRBM
from deepvis.pooling.end_to_end import Features, Polish
from deepvis.pooling.learned import LearnedPooling, pyramid_boxes
from deepvis.pooling.partitions import Rectangles, VectorialPooling, all_rectangles
from deepvis.pooling.soft_pyramid import SoftBag, SoftPyramid, learn_pooling
from deepvis.pooling.training import JointSoftmax, one_of_each, train_on_images
from deepvis.shallow.autoencoders import AutoEncoder, EncoderDecoder, masking_noise, train_autoencoder
from deepvis.shallow.feedforward import MLP, train_mlp
from deepvis.shallow.rbm import train_rbm
from deepvis.shallow.sparse_coding import L1, Decoder, StudentT, train_decoder
from deepvis.toolbox import kernels, training
from deepvis.toolbox.training import Watch, make_generator

X, LABELS = torch.rand(120, 16, generator=make_generator(0)).square(), torch.arange(120) % 3
NOISE = Noise(masked=0.1, gaussian=0.05, adversarial=0.1)
TARGETS = [kind(0.2) for name, kind in KNOWN_REGULARIZERS.items() if kind not in (Topographic, Explicit, Temporal)]


def rbm_with(targets=None, make=lambda: RBM(16, 9), **settings):
    return make, lambda rbm, **run: train_rbm(rbm, X, targets, **settings, **run)


def labelled(make, trainer, *arguments, **settings):
    return make, lambda model, **run: trainer(model, X, LABELS, *arguments, **settings, **run)


def two_layers():
    return top_down.TopDownNet([RBM(16, 9), RBM(9, 8)], 3)


TRAINERS = {
    "CD": rbm_with(),
    "persistent": rbm_with(chains=7, steps=2, momentum=0.9, decay=0.01),
    "gaussian": rbm_with(make=lambda: RBM(16, 9, "gaussian"), chains=7, rate=0.01),
    **{type(targets).__name__: rbm_with(targets) for targets in TARGETS},
    "Topographic": rbm_with(Topographic(0.2, shape=(3, 3))),
    "Explicit": rbm_with(Explicit(0.2), context=LABELS),
    "Temporal": rbm_with(Temporal(0.2), context=torch.arange(120)),
    "shared": rbm_with(make=lambda: SharedRBM(RBM(4, 3))),
    "convolutional": rbm_with(AtEveryPosition(0.2, n_maps=5), lambda: ConvolutionalRBM(4, 1, 5, 3)),
    "MLP": (lambda: MLP([16, 9, 3]), lambda mlp, **run: train_mlp(mlp, X, torch.eye(3)[LABELS], **run)),
    "denoising": (lambda: AutoEncoder(16, 9), partial(train_autoencoder, data=X, corrupt=masking_noise(0.2))),
    "encoder-decoder": (lambda: EncoderDecoder(16, 9, StudentT()), partial(train_autoencoder, data=X)),
    "decoder": (lambda: Decoder(16, 9, L1()), partial(train_decoder, data=X)),
    "fine-tuning": labelled(lambda: MLP([16, 9, 3]), fine_tune, NOISE),
    "up-down": labelled(lambda: BeliefNet([RBM(16, 9)], LabelRBM(9, 3, 8)), train_up_down, chains=5),
    "guessing": labelled(lambda: BeliefNet([RBM(16, 9)], GuessingRBM(9, 3, 8)), train_up_down),
    "top-down": labelled(two_layers, top_down.train_top_down, None, NOISE),
    "top-down, printed": labelled(two_layers, top_down.train_top_down, top_down.PRINTED),
    "SPREAD": labelled(lambda: spread.SpreadNetwork([16, 9, 8, 3]), train_spread, None, NOISE),
    "SPREAD, printed": labelled(lambda: spread.SpreadNetwork([16, 9, 3]), train_spread, spread.PRINTED, adam=False),
}

CODES = list(torch.rand(24, 8, 8, 5, generator=make_generator(0)))
IMAGES = list(torch.rand(24, 48, 48, generator=make_generator(0)))


def pool(model, **_):
    learn_pooling(model, CODES, LABELS[:24], make_generator(0), steps=4)


def per_word(model, **_):
    batches, rates = one_of_each(LABELS[:24], 1, make_generator(0)), {model.betas: 0.1, model.raw_masks: 0.1}
    train_on_images(model, CODES, LABELS[:24], JointSoftmax(21 * 5, 3), batches, rates)


IMAGE_TRAINERS = {
    "soft pyramid": (SoftPyramid, pool),
    "bins": (VectorialPooling, pool),
    "rectangles": (lambda: Rectangles(all_rectangles()), pool),
    "per word": (lambda: LearnedPooling(pyramid_boxes(), 5, beta=1.0), per_word),
    "end to end": (
        lambda: Features(SoftBag(BagOfWords(Extractor(4), RBMDictionary(SpheredInputs(128), 5))), learn_sift=True),
        lambda model, **_: Polish(3, 0.001, 0.001, 0.001).apply(model, IMAGES, LABELS[:24], make_generator(0)),
    ),
}
ALL = TRAINERS | IMAGE_TRAINERS


def trained(name, device="cuda", dtype=torch.float32, **run):
    torch.manual_seed(0)
    make, learn = ALL[name]
    model = make().to(device, dtype)
    learn(model, **{"epochs": 3, "batch_size": 20, "generator": make_generator(1, device)} | run)
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


def never_replay(monkeypatch):
    def eager(update, like, *_):
        return lambda *arguments: update(*arguments[:-1], like.new_full((), arguments[-1], dtype=torch.float32))

    monkeypatch.setattr(training, "replayed", eager)


class DrawOnTheCPU(TorchDispatchMode):
    """The two devices have different generators. Under this mode both take their numbers from the CPU's."""

    def __init__(self):
        super().__init__()
        self.generator = make_generator(2)

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if not isinstance((keywords or {}).get("generator"), torch.Generator):
            return operation(*arguments, **keywords or {})
        tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
        moved = {"generator": self.generator} | ({} if tensors else {"device": "cpu"})
        drawn = operation(*tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments), **keywords | moved)
        if operation._schema.is_mutable:
            return tensors[0].copy_(drawn)
        return drawn.to(tensors[0].device if tensors else keywords.get("device"))


@pytest.mark.parametrize("name", ALL)
def test_the_card_learns_what_the_cpu_learns(name, monkeypatch):
    never_replay(monkeypatch)
    results = []
    for device in ("cpu", "cuda"):
        with DrawOnTheCPU():
            results.append(trained(name, device, torch.float64 if name in TRAINERS else torch.float32))
    assert_close(*results, rtol=0, atol=1e-5 if name in TRAINERS and "decoder" not in name else 2e-3)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_replayed_run_equals_a_plain_one(name, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    replayed = trained(name)
    assert len(replays) == 3 * 6 - 2
    never_replay(monkeypatch)
    assert_close(replayed, trained(name), rtol=0, atol=1e-6)


@pytest.mark.parametrize("graphs", ["0", "1"])
@pytest.mark.parametrize("name", ALL)
def test_no_step_waits_for_the_card(name, graphs, monkeypatch):
    monkeypatch.setenv("DEEPVIS_GRAPHS", graphs)
    steps, train = [], training.train

    def strictly(model, step, *arguments, **keywords):
        def strict_step(*batch):
            torch.cuda.set_sync_debug_mode("error")
            try:
                steps.append(step(*batch))
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return train(model, strict_step, *arguments, **keywords)

    for module in [module for key, module in sys.modules.items() if key.startswith("deepvis.")]:
        if vars(module).get("train") is train:
            monkeypatch.setattr(module, "train", strictly)
    trained(name)
    assert len(steps) >= 3


@pytest.mark.parametrize("name", ["persistent", "fine-tuning", "top-down", "SPREAD"])
def test_an_interrupted_run_resumes_to_the_same_model(name, tmp_path):
    scores = iter([1.0, 1.0])
    with pytest.raises(StopIteration):
        trained(name, watch=Watch(lambda: next(scores), checkpoint=tmp_path / "run"))
    assert torch.equal(trained(name, watch=Watch(lambda: 1.0, checkpoint=tmp_path / "run")), trained(name))


def test_a_table_too_large_for_the_card_gives_the_same_model(monkeypatch):
    resident = trained("fine-tuning")
    monkeypatch.setattr(training, "device_memory", lambda device: 0)
    assert torch.equal(trained("fine-tuning"), resident)


def test_a_readers_own_code_runs_at_every_step():
    calls = []

    class Counting(SparseSelective):
        def __call__(self, z, context=None):
            calls.append(z.sum().item())
            return super().__call__(z)

    train_rbm(RBM(16, 9).cuda(), X, Counting(), epochs=2, batch_size=20)
    assert len(set(calls)) == 12
    hooked = RBM(16, 9).cuda()
    hooked.register_forward_hook(lambda *_: None)
    assert kernels.replayed(print, hooked.weight, None, [hooked]) is print
