import copy

import pytest
import torch
from torch.testing import assert_close

from deepvis import RBM
from deepvis.coding.bag_of_words import LEVELS, Extractor, max_pyramid
from deepvis.coding.channels import Channel, Words
from deepvis.coding.hierarchy import SharedRBM, as_shared_mlp, at_each_position
from deepvis.coding.local_labels import Tuning, labelled_patches, tune_layers
from deepvis.deep.fine_tuning import error_rate
from deepvis.deep.top_down import ForwardBackward, Passes, TopDownNet
from deepvis.shallow.rbm import ContrastiveDivergence


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_a_shared_rbm_is_the_small_one_on_four_times_the_rows(visible, generator):
    small, x = RBM(3, 4, visible, generator), torch.rand(6, 12, generator=generator)
    shared = SharedRBM(copy.deepcopy(small))
    assert_close(shared.free_energy(x), small.free_energy(x.view(6, 4, 3)).sum(1))
    ContrastiveDivergence(small, generator=generator.manual_seed(1)).step(x.view(24, 3), 0.5)
    ContrastiveDivergence(shared, generator=generator.manual_seed(1)).step(x, 0.5)
    assert_close(shared.state_dict(), small.state_dict())


def test_targets_come_down_through_the_join_as_the_gradient_does(generator):
    layers = [SharedRBM(RBM(3, 4, "gaussian", generator)), RBM(16, 5, generator=generator)]
    net, x, y = TopDownNet(layers, 2), torch.randn(8, 12, generator=generator), torch.eye(2).repeat(4, 1)
    for rbm in net.rbms:
        rbm.weight.normal_(generator=generator)
    updates = []
    for gain in (1.0, 3.0):  # the chains are the same, so they cancel in the difference
        learner = ForwardBackward(stepped := copy.deepcopy(net), Passes(gain=gain), generator=generator.manual_seed(1))
        learner.step(x, y, rate=1.0)
        updates.append(stepped.rbms[0].weight)
    weight = net.rbms[0].weight.requires_grad_()
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(net.output.logits(net.hidden(x)), y), weight)
    assert_close((updates[0] - updates[1]) / 2, gradient / 4)


@pytest.mark.parametrize(
    "tuning", [Tuning(epochs=60, rate=0.05), Tuning(epochs=0, top_down_epochs=60, top_down_rate=0.01)]
)
def test_tuning_changes_both_layers_and_finds_what_they_had_ignored(tuning, generator):
    lower, upper = (
        RBM(4, 8, "gaussian", generator).requires_grad_(False),
        RBM(32, 8, generator=generator).requires_grad_(False),
    )
    lower.weight.normal_(generator=generator)[:, 0] = 0
    upper.weight.normal_(std=0.5, generator=generator)
    before, x = upper.weight.clone(), torch.randn(2000, 16, generator=generator)
    classes = (x[:, 0] > x[:, 12]).long()
    net = tune_layers([SharedRBM(lower), upper], x, classes, tuning, generator, as_shared_mlp)
    assert error_rate(net, x, classes) < 20
    assert not torch.equal(upper.weight, before)
    assert_close(upper(at_each_position(lower, x)), net.hidden(x))


def test_every_patch_carries_its_own_images_label():
    upright = torch.arange(40.0).sin().expand(40, 40)
    images = [upright, "gone.png", upright.T, upright[:20], upright.T[:9]]
    patches, classes = labelled_patches(images, torch.tensor([0, 9, 1, 0, 1]), Extractor(), 15)
    assert classes.bincount().tolist() == [6, 6]
    assert (patches.view(-1, 16, 8)[..., 2::4].sum((1, 2)) > 0.1).long().tolist() == classes.tolist()


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(5, 5), (90, 70)])
def test_samples_grids_and_the_short_cut_agree(stride, shape, picture):
    channel = Channel(
        Extractor(step=4, macro=2),
        Words(8, 16, 0.2, updates=5),
        Words(6, None, 0.2, updates=5),
        stride=stride,
        n_descriptors=500,
    )
    coder, image = channel.learn([picture]).coder, torch.tensor(picture[: shape[0], : shape[1]]).float()[None]
    codes = coder(channel.extractor(image))
    assert_close(coder.upper(at_each_position(coder.lower, coder.fours(channel.extractor)(image))), codes)
    assert_close(coder.max_pooled(channel.extractor(image), LEVELS), max_pyramid(codes))
