# %% [markdown]
# # Lab 6: Between the average and the maximum
#
# You will write pooling as one smooth function, and derive its three gradients. You need the chapters *Between the
# average and the maximum* and *A pyramid with soft edges*.
#
# The codes `z` are $(N, J)$, with a row for each position $n$ and a column for each word. Each word is pooled by
# itself, so the equations leave its index out. The pooled value is a weighted sum:
#
# $$
# v = \sum_n \theta_n z_n .
# $$
#
# Derive the gradients on paper first, and write them without autograd.

# %%
import torch
from IPython.display import display
from matplotlib.colors import SymLogNorm

from deepvis.coding.bag_of_words import Extractor
from deepvis.coding.dictionaries import RBMDictionary, SpheredInputs
from deepvis.toolbox.plots import panels, plot_curves
from deepvis.toolbox.profiles import current_profile, photograph, scenes

# %% [raw]
# # BEGIN QUESTION
# name: q1
# points: [1, 3]

# %% [markdown]
# ## 1. The weights
#
# A *sharpness* $\beta$ of 0 gives the average, and a large one gives the maximum. A *mask* $\alpha_n > 0$ lets some
# positions count for more:
#
# $$
# \theta_n = \frac{\alpha_n\, e^{\beta z_n}}{\sum_m \alpha_m\, e^{\beta z_m}} .
# $$
#
# This must work at $\beta = 500$, where the exponential overflows. Can you move the mask into the exponent?

# %% [raw]
# # BEGIN SOLUTION


# %%
def pooling_weights(z, beta, mask):
    """Codes (N, J), one number beta and a mask (N,) -> the weights (N, J)."""
    # BEGIN SOLUTION
    return (beta * z + mask.log()[:, None]).softmax(0)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q1(pooling_weights):
    from lab_checks import expect

    inputs = {"z": [[0.1, 0.8], [0.2, 0.5], [0.9, 0.0]], "beta": 2.0, "mask": [1.0, 0.5, 0.25]}
    wanted = [[0.351, 0.755], [0.214, 0.207], [0.435, 0.038]]
    mistakes = {
        "Wrong axis: each word's weights must sum to 1 over the positions.": [
            [0.198, 0.802],
            [0.354, 0.646],
            [0.858, 0.142],
        ],
        "The mask is missing.": [[0.139, 0.571], [0.17, 0.313], [0.69, 0.115]],
        "The mask is missing from the denominator.": [[0.139, 0.571], [0.085, 0.157], [0.173, 0.029]],
        "In the exponent, the mask needs a logarithm.": [[0.245, 0.7], [0.182, 0.233], [0.573, 0.067]],
    }
    expect(pooling_weights, inputs, wanted, mistakes)
    # Nearly the maximum.
    inputs = {"z": [[0.1], [0.9]], "beta": 500.0, "mask": [1.0, 0.5]}
    wanted = [[0.0], [1.0]]
    expect(pooling_weights, inputs, wanted)


# %%
# HIDDEN
def test_q1_hidden(pooling_weights):
    from lab_checks import expect, uniform

    z, mask = uniform((9, 4), (9,))
    for beta in (0.0, 3.0, 500.0):
        weights = mask[:, None] * (beta * z.double()).exp()
        expect(pooling_weights, {"z": z, "beta": beta, "mask": mask}, weights / weights.sum(0))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q2
# points: [1, 3]

# %% [markdown]
# ## 2. The gradient for β
#
# Show that $\partial \theta_n / \partial \beta = \theta_n (z_n - v)$. From that, find $\partial v / \partial \beta$ in
# terms of the codes and their weights. You should recognise the result.

# %% [raw]
# # BEGIN SOLUTION


# %%
def beta_gradient(z, theta):
    """Codes and their weights (N, J) -> each word's dv/dβ, (J,)."""
    # BEGIN SOLUTION
    v = (theta * z).sum(0)
    return (theta * z**2).sum(0) - v**2
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q2(beta_gradient):
    from lab_checks import expect

    inputs = {"z": [[0.1, 0.8], [0.2, 0.5], [0.9, 0.0]], "theta": [[0.2, 0.6], [0.3, 0.3], [0.5, 0.1]]}
    wanted = [0.138, 0.062]
    mistakes = {
        "A term is missing. The denominator of the weights depends on beta too.": [0.419, 0.459],
        "The pooled value is not squared.": [-0.111, -0.171],
        "The positions count equally. Weight them by theta.": [0.127, 0.109],
    }
    expect(beta_gradient, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q2_hidden(beta_gradient):
    import torch
    from lab_checks import expect, uniform

    z, mask = uniform((9, 4), (9,))
    betas = torch.full((4,), 3.0, requires_grad=True)
    theta = (betas * z + mask.log()[:, None]).softmax(0)
    (wanted,) = torch.autograd.grad((theta * z).sum(), betas)
    expect(beta_gradient, {"z": z, "theta": theta}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q3
# points: [1, 3]

# %% [markdown]
# ## 3. The gradient for the mask
#
# Find $\partial v / \partial \alpha_n$. The mask appears once in the numerator of $v$ and once in its denominator.
# Write the result with $\theta_n$, $\alpha_n$, $z_n$ and $v$, and keep the words apart.

# %% [raw]
# # BEGIN SOLUTION


# %%
def mask_gradient(z, theta, mask):
    """Codes and their weights (N, J), and the mask (N,) -> each word's dv/dα, (N, J)."""
    # BEGIN SOLUTION
    v = (theta * z).sum(0)
    return theta / mask[:, None] * (z - v)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q3(mask_gradient):
    from lab_checks import expect

    inputs = {
        "z": [[0.1, 0.8], [0.2, 0.5], [0.9, 0.0]],
        "theta": [[0.2, 0.6], [0.3, 0.3], [0.5, 0.1]],
        "mask": [1.0, 0.5, 0.25],
    }
    wanted = [[-0.086, 0.102], [-0.198, -0.078], [0.74, -0.252]]
    mistakes = {
        "This is the gradient for the mask's logarithm. Divide by the mask.": [
            [-0.086, 0.102],
            [-0.099, -0.039],
            [0.185, -0.063],
        ],
        "A term is missing. The denominator depends on the mask too.": [[0.02, 0.48], [0.12, 0.3], [1.8, 0.0]],
        "The pooled value is a weighted sum, not the plain mean.": [[-0.06, 0.22], [-0.12, 0.04], [1.0, -0.173]],
    }
    expect(mask_gradient, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q3_hidden(mask_gradient):
    import torch
    from lab_checks import expect, uniform

    z, mask = uniform((9, 4), (9,))
    masks = mask[:, None].repeat(1, 4).requires_grad_()
    theta = (3 * z + masks.log()).softmax(0)
    (wanted,) = torch.autograd.grad((theta * z).sum(), masks)
    expect(mask_gradient, {"z": z, "theta": theta, "mask": mask}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q4
# points: [1, 3]

# %% [markdown]
# ## 4. The gradient for the codes
#
# To train the words through the pooling we need $\partial v / \partial z_n$. A code acts twice: directly, as a term of
# the sum, and through all the weights.

# %% [raw]
# # BEGIN SOLUTION


# %%
def code_gradient(z, theta, beta):
    """Codes and their weights (N, J), and one number beta -> dv/dz, (N, J)."""
    # BEGIN SOLUTION
    v = (theta * z).sum(0)
    return theta * (1 + beta * (z - v))
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q4(code_gradient):
    from lab_checks import expect

    inputs = {"z": [[0.1, 0.8], [0.2, 0.5], [0.9, 0.0]], "theta": [[0.2, 0.6], [0.3, 0.3], [0.5, 0.1]], "beta": 3.0}
    wanted = [[-0.058, 0.906], [0.003, 0.183], [1.055, -0.089]]
    mistakes = {
        "This is only the direct part. The weights depend on the codes too.": [[0.2, 0.6], [0.3, 0.3], [0.5, 0.1]],
        "The direct part is missing.": [[-0.258, 0.306], [-0.297, -0.117], [0.555, -0.189]],
        "Beta is missing. The chain rule brings it down from the exponent.": [
            [0.114, 0.702],
            [0.201, 0.261],
            [0.685, 0.037],
        ],
        "The part through the weights has the wrong sign.": [[0.458, 0.294], [0.597, 0.417], [-0.055, 0.289]],
    }
    expect(code_gradient, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q4_hidden(code_gradient):
    import torch
    from lab_checks import expect, uniform

    z, mask = uniform((9, 4), (9,))
    theta = (7 * z.requires_grad_() + mask.log()[:, None]).softmax(0)
    (wanted,) = torch.autograd.grad((theta * z).sum(), z)
    expect(code_gradient, {"z": z, "theta": theta, "beta": 7.0}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q5
# points: [1, 3]

# %% [markdown]
# ## 5. A cell with soft edges
#
# The soft pyramid's mask is a Gaussian bump, with a `centre` $(r_s, c_s)$ and a `spread` $(h_s, w_s)$:
#
# $$
# \alpha_s(r, c) = \exp\Big( -\frac{(r - r_s)^2}{2 h_s^2} - \frac{(c - c_s)^2}{2 w_s^2} \Big) .
# $$
#
# All of these are fractions of the image's height and width. A position lies at its own centre, so row $i$ of $R$,
# counted from 0, has $r = (i + \tfrac12) / R$.

# %% [raw]
# # BEGIN SOLUTION


# %%
def gaussian_mask(rows, columns, centre, spread):
    """The mask (rows, columns). `centre` and `spread` are pairs of numbers: down, then across."""
    # BEGIN SOLUTION
    down = ((torch.arange(rows) + 0.5) / rows - centre[0]) / spread[0]
    across = ((torch.arange(columns) + 0.5) / columns - centre[1]) / spread[1]
    return torch.exp(-(down[:, None] ** 2 + across**2) / 2)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q5(gaussian_mask):
    from lab_checks import expect

    inputs = {"rows": 2, "columns": 3, "centre": (0.25, 0.5), "spread": (0.4, 0.3)}
    wanted = [[0.539, 1.0, 0.539], [0.247, 0.458, 0.247]]
    mistakes = {
        "The half is missing. A position lies at its centre, not at its corner.": [
            [0.205, 0.705, 0.705],
            [0.205, 0.705, 0.705],
        ],
        "The 2 under the squared distances is missing.": [[0.291, 1.0, 0.291], [0.061, 0.21, 0.061]],
        "Wrong axis: the mask is transposed.": [[0.539, 0.247], [1.0, 0.458], [0.539, 0.247]],
    }
    expect(gaussian_mask, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q5_hidden(gaussian_mask):
    import torch
    from lab_checks import expect

    from deepvis.pooling.soft_pyramid import SoftPyramid

    pyramid = SoftPyramid([4]).requires_grad_(False)
    pyramid.log_spreads[:] = torch.tensor([0.2, 0.35]).log()
    inputs = {"rows": 6, "columns": 9, "centre": (0.375, 0.625), "spread": (0.2, 0.35)}
    expect(gaussian_mask, inputs, pyramid.masks(6, 9)[6])


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [markdown]
# ## Experiment: how sharp?
#
# Run this once the five checks pass. An RBM learns 64 words from crops of ten photographs. We code one whole photograph
# with them, and take the word whose best match is nearest 0.9. Your weights pool its codes under one wide mask. Your
# gradient for $\beta$ should be the slope of that curve.

# %% tags=["otter_ignore"]
task, generator = scenes(current_profile("quick")), torch.Generator().manual_seed(0)
sample = Extractor()(torch.stack(task.images[::2])).flatten(0, 2)
dictionary = RBMDictionary(SpheredInputs(128), 64, updates=200).fit(sample, generator)
codes = dictionary(Extractor()(photograph("camera.png", 136)[None]))[0].flatten(0, 1)
z = codes[:, (codes.amax(0) - 0.9).abs().argmin(), None]  # one word at 16×16 positions
mask = gaussian_mask(16, 16, (0.5, 0.5), (0.5, 0.5)).flatten()

betas = torch.linspace(0, 25, 101)
thetas = [pooling_weights(z, beta, mask) for beta in betas.tolist()]
curves = {
    "pooled value v": (betas, torch.cat([(theta * z).sum(0) for theta in thetas])),
    "dv/dβ": (betas, torch.cat([beta_gradient(z, theta) for theta in thetas])),
    "largest code": (betas, z.max().expand(101)),
}
plot_curves(curves, "β", "value")

# %% [markdown]
# Now see where on the photograph the other two gradients go. Red is positive and blue is negative. Each panel has its
# own logarithmic scale, up to the number in its title.

# %% tags=["otter_ignore"]
maps = {}
for beta in (0, 5, 500):
    theta = pooling_weights(z, beta, mask)
    maps[f"dv/dz, β = {beta}"] = code_gradient(z, theta, beta)
maps = {"Codes z": z, **maps, "dv/dα, β = 5": mask_gradient(z, pooling_weights(z, 5, mask), mask)}
limits = {name: float(values.abs().max()) for name, values in maps.items()}
figure, all_axes = panels([f"{name}\n{limit:.3f}" for name, limit in limits.items()], height=2)
for axes, values, limit in zip(all_axes, maps.values(), limits.values(), strict=True):
    axes.imshow(values.view(16, 16), cmap="RdBu_r", norm=SymLogNorm(limit / 1000, vmin=-limit, vmax=limit))
    axes.axis("off")
display(figure)

# %% [raw]
# # BEGIN QUESTION
# name: written
# points: 5
# manual: true

# %% [markdown]
# ## 6. Who gets the gradient?
#
# Which positions get a gradient for their code at $\beta = 0$, and which at $\beta = 500$? At $\beta = 5$ some of these
# gradients are negative: how can raising a code lower the pooled value? Last, why would $\beta$ be slow to learn if it
# started at 500?

# %% [raw]
# # BEGIN SOLUTION

# %% [markdown]
# At $\beta = 0$ every position gets a gradient in proportion to its mask, whatever its code. At $\beta = 500$ nearly
# all of it goes to the largest code (2 points). The gradient $\theta_n [1 + \beta (z_n - v)]$ is negative where
# $z_n < v - 1/\beta$. Raising such a weak code draws weight away from the strong ones, and that loses more than the
# rise gains (2 points). The gradient for $\beta$ is the variance of the codes under their weights. When one position
# holds all the weight, that variance is nearly zero (1 point).

# %% [raw]
# # END SOLUTION

# %% [raw]
# # END QUESTION
