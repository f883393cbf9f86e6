# %% [markdown]
# # Lab 1: The restricted Boltzmann machine
#
# You will write an RBM from its equations, and train it on handwritten digits. You need the chapter *Boltzmann machines
# and the RBM*.
#
# A batch holds $K$ examples, one in each row. There are $I$ inputs $\mathbf x$ and $J$ latent units $\mathbf z$. The
# tensor `weight` is $(J, I)$, with a row for each latent unit. The inputs' biases $\mathbf c$ are `visible_bias`, and
# the latent units' biases $\mathbf b$ are `hidden_bias`.

# %%
import torch
from torch.nn import functional as F

from deepvis.toolbox.plots import mosaic, plot_curves, show_images
from deepvis.toolbox.profiles import current_profile, digits

# %% [raw]
# # BEGIN QUESTION
# name: q1
# points: [1, 3]

# %% [markdown]
# ## 1. From the inputs to the code
#
# Given the inputs, the latent units are independent. Each is on with a probability that we call its *activation*:
#
# $$
# P(z_j = 1 \mid \mathbf x) = \sigma(u_j), \qquad u_j = b_j + \sum_i w_{ij} x_i .
# $$
#
# Compute all the activations of a batch with one matrix product.

# %% [raw]
# # BEGIN SOLUTION


# %%
def activations(x, weight, hidden_bias):
    """Inputs (K, I) -> activations (K, J)."""
    # BEGIN SOLUTION
    return torch.sigmoid(x @ weight.T + hidden_bias)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q1(activations):
    from lab_checks import expect

    inputs = {"x": [[1.0, 0.0, 1.0]], "weight": [[1.0, -1.0, 0.5], [0.0, 2.0, -1.5]], "hidden_bias": [-0.5, 1.0]}
    wanted = [[0.731, 0.378]]
    mistakes = {
        "The bias is missing. Add it before the sigmoid.": [[0.818, 0.182]],
        "The sigmoid is missing. These are the total inputs, not probabilities.": [[1.0, -0.5]],
        "Wrong sign inside the sigmoid: this is the chance that a unit is off.": [[0.269, 0.622]],
        "The bias belongs inside the sigmoid.": [[0.318, 1.182]],
    }
    expect(activations, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q1_hidden(activations):
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import RBM

    x, _, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    expect(activations, {"x": x, "weight": w, "hidden_bias": b}, rbm(x))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q2
# points: [1, 3]

# %% [markdown]
# ## 2. And back again
#
# The same weights lead down:
#
# $$
# P(x_i = 1 \mid \mathbf z) = \sigma\Big(c_i + \sum_j w_{ij} z_j\Big) .
# $$

# %% [raw]
# # BEGIN SOLUTION


# %%
def decode(z, weight, visible_bias):
    """Latent states (K, J) -> the probabilities of the inputs (K, I)."""
    # BEGIN SOLUTION
    return torch.sigmoid(z @ weight + visible_bias)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q2(decode):
    from lab_checks import expect

    inputs = {"z": [[1.0, 1.0]], "weight": [[1.0, -1.0, 0.5], [0.0, 2.0, -1.5]], "visible_bias": [0.5, -2.0, 1.0]}
    wanted = [[0.818, 0.269, 0.5]]
    mistakes = {
        "The bias is missing. Add it before the sigmoid.": [[0.731, 0.731, 0.269]],
        "The sigmoid is missing. Binary inputs need probabilities.": [[1.5, -1.0, 0.0]],
        "The bias belongs inside the sigmoid.": [[1.231, -1.269, 1.269]],
    }
    expect(decode, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q2_hidden(decode):
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import RBM

    _, z, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    expect(decode, {"z": z, "weight": w, "visible_bias": c}, rbm.decode(z))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q3
# points: [1, 3]

# %% [markdown]
# ## 3. The free energy
#
# Summing the latent layer out gives $P(\mathbf x) = e^{-F(\mathbf x)} / \mathcal Z$, with
#
# $$
# F(\mathbf x) = -\sum_i c_i x_i - \sum_j \log\big(1 + e^{u_j}\big) .
# $$
#
# Return one number for each example. It must stay finite when $u_j$ is 200, where $e^{u_j}$ overflows. Look up
# `F.softplus`, where `F` is PyTorch's module of functions.

# %% [raw]
# # BEGIN SOLUTION


# %%
def free_energy(x, weight, visible_bias, hidden_bias):
    """Inputs (K, I) -> free energies (K,)."""
    # BEGIN SOLUTION
    return -x @ visible_bias - F.softplus(x @ weight.T + hidden_bias).sum(1)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q3(free_energy):
    from lab_checks import expect

    inputs = {
        "x": [[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]],
        "weight": [[1.0, -1.0, 0.5], [0.0, 2.0, -1.5]],
        "visible_bias": [0.5, -2.0, 1.0],
        "hidden_bias": [-0.5, 1.0],
    }
    wanted = [-3.287, -1.015]
    mistakes = {
        "The term with the visible bias is missing.": [-1.787, -2.015],
        "The term with the visible bias has the wrong sign.": [-0.287, -3.015],
        "The hidden bias is missing from the total input u.": [-3.403, -0.448],
        "Wrong axis: sum over the units, not over the examples.": [-3.127, -1.175],
    }
    expect(free_energy, inputs, wanted, mistakes)
    # A large total input.
    inputs = {"x": [[1.0]], "weight": [[200.0]], "visible_bias": [0.0], "hidden_bias": [0.0]}
    wanted = [-200.0]
    expect(free_energy, inputs, wanted)


# %%
# HIDDEN
def test_q3_hidden(free_energy):
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import RBM

    x, _, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    for v in (x, 200 * x):
        expect(free_energy, {"x": v, "weight": w, "visible_bias": c, "hidden_bias": b}, rbm.free_energy(v))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q4
# points: [1, 3]

# %% [markdown]
# ## 4. One step of the chain
#
# Contrastive divergence starts a chain at each example. Go up to the activations, draw binary states from them, and go
# down again. Keep the reconstruction as probabilities. Use your first two answers.
#
# So that the draw can be checked, you are handed the random numbers. `noise` is uniform from 0 to 1, and a unit is on
# where its noise is below its activation.

# %% [raw]
# # BEGIN SOLUTION


# %%
def reconstruct(x, weight, visible_bias, hidden_bias, noise):
    """Inputs (K, I) and noise (K, J) -> reconstructions (K, I)."""
    # BEGIN SOLUTION
    states = (noise < activations(x, weight, hidden_bias)).float()
    return decode(states, weight, visible_bias)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q4(reconstruct):
    from lab_checks import expect

    inputs = {
        "x": [[1.0, 0.0, 1.0]],
        "weight": [[1.0, -1.0, 0.5], [0.0, 2.0, -1.5]],
        "visible_bias": [0.5, -2.0, 1.0],
        "hidden_bias": [-0.5, 1.0],
        "noise": [[0.6, 0.2]],
    }
    wanted = [[0.818, 0.269, 0.5]]
    mistakes = {
        "The latent states are not sampled. Decode zeros and ones, not activations.": [[0.774, 0.122, 0.69]],
        "The comparison is the wrong way round. A high activation turns its unit on.": [[0.622, 0.119, 0.731]],
        "The states are rounded, not drawn. Compare with the noise.": [[0.818, 0.047, 0.818]],
    }
    expect(reconstruct, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q4_hidden(reconstruct):
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import RBM

    x, noise, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    inputs = {"x": x, "weight": w, "visible_bias": c, "hidden_bias": b, "noise": noise}
    expect(reconstruct, inputs, rbm.decode((noise < rbm(x)).float()))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q5
# points: [1, 3]

# %% [markdown]
# ## 5. The CD-1 update
#
# We now have inputs and activations under the data, and the same two for the reconstructions. With
# $\langle \cdot \rangle$ for the mean over the batch and a learning rate $\varepsilon$,
#
# $$
# \Delta w_{ij} = \varepsilon \big( \langle x_i z_j \rangle_\text{data} - \langle x_i z_j \rangle_\text{recon} \big) .
# $$
#
# A bias is a weight from a unit that is always on. Work out $\Delta c_i$ and $\Delta b_j$ from that, and return all
# three changes.

# %% [raw]
# # BEGIN SOLUTION


# %%
def cd_update(x, z, x_model, z_model, rate):
    """The changes to add to the weights (J, I), the visible biases (I,) and the hidden biases (J,)."""
    # BEGIN SOLUTION
    step = rate / len(x)
    return step * (z.T @ x - z_model.T @ x_model), step * (x - x_model).sum(0), step * (z - z_model).sum(0)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q5(cd_update):
    from lab_checks import expect

    inputs = {
        "x": [[1.0, 0.0], [1.0, 1.0]],
        "z": [[0.9], [0.6]],
        "x_model": [[0.5, 0.2], [0.7, 0.4]],
        "z_model": [[0.4], [0.5]],
        "rate": 0.4,
    }
    wanted = ([[0.19, 0.064]], [0.16, 0.08], [0.12])
    mistakes = {
        "Wrong sign: take the model's term from the data's.": ([[-0.19, -0.064]], [-0.16, -0.08], [-0.12]),
        "This is the sum over the batch. Take the mean.": ([[0.38, 0.128]], [0.32, 0.16], [0.24]),
        "The learning rate is missing.": ([[0.475, 0.16]], [0.4, 0.2], [0.3]),
        "The second term needs z_model, not z.": ([[0.126, 0.036]], [0.16, 0.08], [0.12]),
        "Wrong axis for the visible bias: average the examples.": ([[0.19, 0.064]], [0.06, 0.18], [0.12]),
    }
    expect(cd_update, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q5_hidden(cd_update):
    import torch
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import Phases, ascent_direction

    phases = Phases(*uniform((9, 7), (9, 4), (9, 7), (9, 4)))
    wanted = tuple(0.7 * change for change in ascent_direction(phases, torch.float32))
    expect(cd_update, phases._asdict() | {"rate": 0.7}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [markdown]
# ## Experiment: what does it find likely?
#
# Run this once the five checks pass. It trains 64 units on 4,000 digits. After each epoch it measures the free energy
# of digits that it has not seen, and of the same digits with their pixels shuffled.

# %% tags=["otter_ignore"]
data, generator = digits(current_profile("quick")), torch.Generator().manual_seed(0)
shuffled = data.x_test[:, torch.randperm(784, generator=generator)]
weight = 0.01 * torch.randn(64, 784, generator=generator)
visible_bias, hidden_bias = torch.zeros(784), torch.zeros(64)
parameters, energies = (weight, visible_bias, hidden_bias), {"held-out digits": [], "shuffled pixels": []}

for _ in range(15):
    for x in data.x_train.split(50):
        x_model = reconstruct(x, *parameters, torch.rand(len(x), 64, generator=generator))
        z, z_model = activations(x, weight, hidden_bias), activations(x_model, weight, hidden_bias)
        for parameter, change in zip(parameters, cd_update(x, z, x_model, z_model, 0.1), strict=True):
            parameter += change
    for values, images in zip(energies.values(), (data.x_test, shuffled), strict=True):
        values.append(free_energy(images, *parameters).mean().item())

plot_curves({name: (range(1, 16), values) for name, values in energies.items()}, "epoch", "mean free energy")

# %% tags=["otter_ignore"]
x = data.x_test[:16]
rebuilt = reconstruct(x, *parameters, torch.rand(16, 64, generator=generator))
pictures = {"Digits": mosaic(x.view(-1, 28, 28), 4), "Reconstructions": mosaic(rebuilt.view(-1, 28, 28), 4)}
show_images(pictures | {"Filters": mosaic(weight.view(-1, 28, 28), 8, signed=True)})

# %% [raw]
# # BEGIN QUESTION
# name: written
# points: 5
# manual: true

# %% [markdown]
# ## 6. What do the curves show?
#
# The free energy of the held-out digits falls. Does that alone show that they have become more likely? What does the
# gap between the two curves show? Answer in a few sentences.

# %% [raw]
# # BEGIN SOLUTION

# %% [markdown]
# No. $\log P(\mathbf x) = -F(\mathbf x) - \log \mathcal Z$, and $\mathcal Z$ changes with the weights, so all free
# energies could fall together while no probability moved (2 points). Within one epoch both sets share the same
# $\mathcal Z$, which cancels. The gap is therefore the mean logarithm of how many times likelier a digit is than its
# shuffled copy (2 points). Shuffling keeps the amount of ink, so the model has learned where ink goes. The visible
# biases alone could learn some of that, so the gap does not prove that the latent units help (1 point).

# %% [raw]
# # END SOLUTION

# %% [raw]
# # END QUESTION
