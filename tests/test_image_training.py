"""Training through the pooling: the trainer, the latent frames, the whole pipeline and the convolutional network."""

import itertools

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch.nn import functional as F
from torch.testing import assert_close

from deepvis import BagOfWordsClassifier, load
from deepvis.coding.bag_of_words import Extractor
from deepvis.coding.channels import Channel, Words
from deepvis.pooling.convolutional import ConvolutionalRBM, Pixels
from deepvis.pooling.end_to_end import Features, LearnableSIFT
from deepvis.pooling.latent import LatentSVM
from deepvis.pooling.learned import LearnedPooling, pyramid_boxes
from deepvis.pooling.soft_pyramid import SoftBag
from deepvis.pooling.training import HeldOutLoss, carry_down, episodes, one_of_each, signatures_of, train_on_images
from deepvis.shallow.rbm import ascent_direction


def test_the_held_out_loss_is_that_of_refitted_ridge_regressions(generator):
    x, classes, loss = torch.randn(12, 30, generator=generator).double(), torch.arange(12) % 3, HeldOutLoss()
    unit = F.normalize(x - x.mean(0))
    model = KernelRidge(alpha=0.3, kernel="precomputed")
    answers = cross_val_predict(model, (unit @ unit.T + 1).numpy(), F.one_hot(classes).numpy(), cv=LeaveOneOut())
    assert_close(loss(x, 5 * classes), F.cross_entropy(torch.tensor(answers) * loss.log_sharpness.exp(), classes))


def test_batches_are_made_as_described(generator):
    classes = torch.arange(50).repeat_interleave(torch.arange(50) % 3 + 14)
    assert all(classes[rows].tolist() == list(range(50)) for rows in one_of_each(classes, 2, generator))
    for rows in episodes(classes, 3, generator):
        assert (len(rows.unique()), len(classes[rows].unique())) == (240, 20)


@pytest.mark.parametrize("normalised", [True, False])
def test_a_mask_finds_the_only_place_that_tells_the_class(normalised, generator):
    classes = torch.arange(80) % 4
    grids = [torch.rand(8, 8 + 4 * (k % 3), 4, generator=generator) for k in range(80)]
    for grid, number in zip(grids, classes, strict=True):
        grid[:2, : grid.shape[1] // 4, number] += 0.6
    pooling = LearnedPooling(pyramid_boxes([1]), 4, normalised=normalised)
    batches, rates = episodes(classes, 15, generator), {pooling.raw_masks: 0.2}
    losses = train_on_images(pooling, grids, classes, HeldOutLoss(), batches, rates)
    assert losses[-1] < losses[0] / 2
    assert pooling.masks[0, 0, 0] > 3 * pooling.masks[0, 2:, 2:].mean() > 0
    assert not pooling.betas.any()


def test_two_passes_give_autograds_gradient_through_the_whole_pipeline(textures, generator, monkeypatch):
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    images = [torch.tensor(image).float() for image in textures[0][::4]]
    features = Features(SoftBag(Channel(Extractor(4), Words(8, updates=20), n_descriptors=300).learn(images)), True)
    parameters = [each.requires_grad_() for name, each in features.named_parameters() if "visible" not in name]
    slopes = torch.randn(signatures_of(features, images).shape, generator=generator)
    carry_down(features, images, slopes, parameters)
    expected = torch.autograd.grad(torch.cat([features(image[None]) for image in images]), parameters, slopes)
    assert_close([each.grad for each in parameters], list(expected), atol=1e-3, rtol=1e-3)
    assert all(each.any() for each in expected)


@pytest.mark.parametrize("extractor", [Extractor(), Extractor(4, 24, floor=1.0, zoom=0.5), Extractor(macro=2)])
def test_learnable_sift_starts_as_sift(extractor, picture):
    image = torch.tensor(picture).float()[None]
    assert_close(LearnableSIFT(extractor)(image), extractor(image))


def test_held_out_choices_find_the_candidate_that_holds_the_class(generator):
    classes, places = torch.arange(120) % 3, torch.randint(2, (120,), generator=generator)
    candidates = 0.3 * torch.randn(120, 2, 400, generator=generator)
    candidates[range(120), places, classes] += 4
    assert (LatentSVM(400, 3).fit(candidates, classes).chosen == places).float().mean() > 0.95
    assert (LatentSVM(400, 3, held_out=False).fit(candidates, classes).chosen == places).float().mean() < 0.9


@pytest.mark.parametrize("resting", [None, 0.2])
def test_the_convolutional_update_is_the_gradient_of_its_energy(resting, generator):
    rbm = ConvolutionalRBM(6, 2, 3, 2, 2, resting, generator).double()
    phases = rbm.contrast(torch.rand(5, rbm.n_visible, generator=generator).double(), generator=generator)
    gap = rbm.energy(phases.x_model, phases.z_model).mean() - rbm.energy(phases.x, phases.z).mean()
    expected = torch.autograd.grad(gap / rbm.out_side**2, list(rbm.parameters()))
    assert_close(ascent_direction(rbm.by_position(phases), torch.float64), expected)


def test_the_convolutional_conditional_matches_enumeration(generator):
    rbm = ConvolutionalRBM(3, 1, 2, 2, resting=0.3, generator=generator)
    for parameter in rbm.parameters():
        torch.nn.init.normal_(parameter, generator=generator)
    states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=9)))
    z = torch.rand(1, rbm.n_hidden, generator=generator).round()
    assert_close((-rbm.energy(states, z)).softmax(0) @ states, rbm.decode(z)[0])


def test_the_pixel_extractor_ignores_brightness_and_contrast(picture):
    image = torch.tensor(picture).float()[None]
    assert_close(Pixels()(image), Pixels()(image / 8 + 3), atol=0.01, rtol=0)
    assert not Pixels()(torch.full((1, 5, 70), 7.0)).any()


@pytest.mark.parametrize("preset", ["fast", "balanced"])
def test_a_tailored_classifier_learns_saves_and_explains(preset, textures, tmp_path):
    (images, labels), settings = textures, {"preset": preset, "n_words": 32, "random_state": 0}
    plain = BagOfWordsClassifier(**settings).fit(images[::2], labels[::2])
    model = BagOfWordsClassifier(**settings, learn_pooling=True, fine_tune=True)
    with pytest.warns(UserWarning, match="could not be read"):
        model.fit(["missing.png", *images[::2]], ["grass", *labels[::2]])
    assert model.score(images[1::2], labels[1::2]) > 0.6
    assert model.bag_.bags[0].soft.log_beta != SoftBag(plain.bag_.bags[0]).soft.log_beta
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(images), model.predict_proba(images))
    for image in (images[1], np.zeros((5, 5))):
        why = model.explain(image)
        assert why.heat.sum() + why.rest == pytest.approx(why.score, abs=1e-3)


def test_fine_tuning_moves_the_words_but_not_the_calibration(classifier, textures):
    tuned = BagOfWordsClassifier(**classifier.get_params() | {"fine_tune": True}).fit(*textures)
    assert tuned.sharpness_ == classifier.sharpness_
    assert not torch.equal(*(model.bag_.bags[0].coder.rbm.weight for model in (tuned, classifier)))
