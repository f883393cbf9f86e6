import pytest
import torch
from sklearn.decomposition import PCA, sparse_encode
from torch.nn import functional as F
from torch.testing import assert_close

from deepvis.shallow.autoencoders import AutoEncoder, EncoderDecoder, masking_noise, train_autoencoder
from deepvis.shallow.sparse_coding import L1


@pytest.fixture
def pixels(small_digits):
    return torch.tensor(small_digits[0] / 16, dtype=torch.float32)


@pytest.mark.parametrize("tied", [False, True])
def test_a_linear_autoencoder_rebuilds_as_pca_does(tied, generator):
    x = torch.randn(200, 6, generator=generator) * torch.tensor([3, 2, 0.7, 0.5, 0.3, 0.1]) + 1
    model = AutoEncoder(6, 2, "linear", "linear", tied, generator)
    train_autoencoder(model, x, epochs=1200, batch_size=200, rate=0.05, generator=generator)
    pca = PCA(2).fit(x.numpy())
    assert_close(
        model.decode(model(x)), torch.tensor(pca.inverse_transform(pca.transform(x.numpy()))), atol=0.02, rtol=0
    )


def test_tied_weights_are_stored_once():
    counts = [sum(map(torch.numel, AutoEncoder(6, 4, tied=tied).parameters())) for tied in (True, False)]
    assert counts == [24 + 10, 48 + 10]


def test_denoising_mends_unseen_digits(pixels, generator):
    mask, errors = masking_noise(0.4), []
    damaged = mask(pixels[1500:], generator)
    assert (damaged > 0).sum() / (pixels[1500:] > 0).sum() == pytest.approx(0.6, abs=0.02)
    for corrupt in (None, mask):
        model = AutoEncoder(64, 80, generator=generator)
        train_autoencoder(model, pixels[:1500], corrupt, epochs=20, rate=0.02, generator=generator)
        errors.append(F.mse_loss(model.decode(model(damaged)), pixels[1500:]))
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize("tied", [False, True])
def test_the_best_code_is_a_lasso_on_stacked_inputs(tied, generator):
    model = EncoderDecoder(5, 8, L1(0.2), 0.25, tied, 1000, generator).double().requires_grad_(False)
    model.input_bias.normal_(generator=generator)
    x = torch.randn(6, 5, generator=generator, dtype=torch.float64)
    inputs, atoms = torch.cat([x - model.input_bias, model(x) / 2], 1), torch.cat([model.atoms, torch.eye(8) / 2], 1)
    expected = torch.tensor(sparse_encode(inputs.numpy(), atoms.numpy(), alpha=0.2))
    assert_close(model.best_codes(x, model(x)), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("tied", [False, True])
def test_an_encoder_decoder_learns_with_bounded_atoms(tied, pixels, generator):
    model = EncoderDecoder(64, 32, L1(0.1), tied=tied, generator=generator)
    history = train_autoencoder(model, pixels, rate=0.02, generator=generator)
    assert history.loss[-1] < history.loss[0] / 3
    assert model.atoms.norm(dim=1).max() < 1 + 1e-5
    assert F.mse_loss(model.decode(model(pixels)), pixels) < pixels.var(0).mean() / 2


@pytest.mark.parametrize("make", [lambda: AutoEncoder(6, 4, tied=True), lambda: EncoderDecoder(6, 4, L1(), steps=2)])
def test_the_loss_stays_on_its_device(make):
    model, x = make().to("meta"), torch.empty(3, 6, device="meta")
    model.loss(x, masking_noise(0.5)(x, None)).backward()
    assert model.atoms.grad.is_meta


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: AutoEncoder(6, 4, "threshold"), "Hidden units"),
        (lambda: AutoEncoder(6, 4, output="relu"), "Choose from"),
        (lambda: EncoderDecoder(6, 4, L1(), prediction=0), "positive"),
        (lambda: masking_noise(1), "below 1"),
        (lambda: train_autoencoder(AutoEncoder(6, 4), torch.zeros(9, 5)), "shape"),
        (lambda: train_autoencoder(AutoEncoder(6, 4), torch.full((9, 6), 255)), "from 0 to 1"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
