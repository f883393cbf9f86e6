# %% [markdown]
# # Lab 2: Sparse and selective codes
#
# You will turn an RBM's activations into targets, and steer its learning with them. You need the chapters *Steering an
# RBM with targets* and *A map of colour features*.
#
# The activations `z` are $(K, J)$. Axis 0 runs over the examples, and axis 1 over the units. A row is *sparse* if few
# of its units are active. A column is *selective* if its unit is active for few examples.

# %%
import torch

from deepvis.regularize.targets import activity_ratio
from deepvis.shallow.rbm import RBM, start_at_means
from deepvis.toolbox.plots import mosaic, show_images
from deepvis.toolbox.profiles import current_profile, digits

# %% [raw]
# # BEGIN QUESTION
# name: q1
# points: [1, 3]

# %% [markdown]
# ## 1. Ranks
#
# Replace each value by its rank along the axis `dim`, 1 for the smallest. If there are $n$ values along that axis,
# scale the ranks into $(0, 1)$:
#
# $$
# r = \frac{\operatorname{rank}(z) - \tfrac12}{n} .
# $$
#
# Equal values share the mean of their ranks. You need not sort. Compare every pair, with `unsqueeze`, and count how
# many values lie below each one and how many equal it.

# %% [raw]
# # BEGIN SOLUTION


# %%
def normalised_ranks(z, dim):
    """Activations (K, J) -> ranks (K, J) along `dim`, which is 0 or 1."""
    # BEGIN SOLUTION
    own, others = z.unsqueeze(dim), z.unsqueeze(dim + 1)  # every pair along `dim`
    ranks = (others < own).sum(dim) + ((others == own).sum(dim) + 1) / 2
    return (ranks - 0.5) / z.shape[dim]
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q1(normalised_ranks):
    from lab_checks import expect

    inputs = {"z": [[0.9, 0.5], [0.2, 0.5], [0.7, 0.4]], "dim": 0}
    wanted = [[0.833, 0.667], [0.167, 0.667], [0.5, 0.167]]
    mistakes = {
        "Wrong axis: with dim=0, rank within each column.": [[0.75, 0.25], [0.25, 0.75], [0.75, 0.25]],
        "The half is missing. Subtract it before dividing.": [[1.0, 0.833], [0.333, 0.833], [0.667, 0.333]],
        "The ranks start at 0. They should start at 1.": [[0.5, 0.333], [-0.167, 0.333], [0.167, -0.167]],
        "The order is reversed. The smallest value has rank 1.": [[0.167, 0.333], [0.833, 0.333], [0.5, 0.833]],
        "Ties are broken by position. Equal values must share a rank.": [[0.833, 0.5], [0.167, 0.833], [0.5, 0.167]],
    }
    expect(normalised_ranks, inputs, wanted, mistakes)
    # Along the rows.
    inputs = {"z": [[0.9, 0.2, 0.7, 0.7]], "dim": 1}
    wanted = [[0.875, 0.125, 0.5, 0.5]]
    expect(normalised_ranks, inputs, wanted)


# %%
# HIDDEN
def test_q1_hidden(normalised_ranks):
    import torch
    from lab_checks import expect, uniform
    from scipy.stats import rankdata

    z = uniform((12, 7))[0].round(decimals=1)
    for dim in (0, 1):
        expect(normalised_ranks, {"z": z, "dim": dim}, (torch.tensor(rankdata(z, axis=dim)) - 0.5) / z.shape[dim])


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q2
# points: [1, 3]

# %% [markdown]
# ## 2. A power law
#
# The ranks are spread evenly over $(0, 1)$. A power $p = r^\gamma$ presses all but the top ones toward zero. The mean
# of the targets is then about
#
# $$
# \mu = \int_0^1 r^\gamma \, dr .
# $$
#
# Solve this for $\gamma$, and return the targets for a given `mean` $\mu$.

# %% [raw]
# # BEGIN SOLUTION


# %%
def power_targets(ranks, mean):
    """Normalised ranks -> targets of the same shape."""
    # BEGIN SOLUTION
    return ranks ** (1 / mean - 1)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q2(power_targets):
    from lab_checks import expect

    inputs = {"ranks": [[0.3, 0.6, 0.9]], "mean": 0.25}
    wanted = [[0.027, 0.216, 0.729]]
    mistakes = {
        "The power is too large by 1. Do the integral again.": [[0.008, 0.13, 0.656]],
        "The mean is not the power. A small mean needs a large power.": [[0.74, 0.88, 0.974]],
        "The ranks are multiplied. Raise them to the power, with **.": [[0.9, 1.8, 2.7]],
    }
    expect(power_targets, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q2_hidden(power_targets):
    import torch
    from lab_checks import expect

    from deepvis.regularize.targets import power_law

    ranks = torch.arange(1, 100)[None] / 100
    for mean in (0.05, 0.4):
        expect(power_targets, {"ranks": ranks, "mean": mean}, power_law(50, mean)[None])


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q3
# points: [1, 3]

# %% [markdown]
# ## 3. Sparse and selective at once
#
# First rank the units within each example. Then rank those ranks within each unit, over the examples. Last, apply the
# power law. Use your first two answers.

# %% [raw]
# # BEGIN SOLUTION


# %%
def joint_targets(z, mean):
    """Activations (K, J) -> targets (K, J)."""
    # BEGIN SOLUTION
    return power_targets(normalised_ranks(normalised_ranks(z, 1), 0), mean)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q3(joint_targets):
    from lab_checks import expect

    inputs = {"z": [[0.9, 0.8, 0.7], [0.2, 0.1, 0.6]], "mean": 0.25}
    wanted = [[0.422, 0.422, 0.016], [0.016, 0.016, 0.422]]
    mistakes = {
        "The axes are in the wrong order. Rank within each example first.": [
            [0.125, 0.125, 0.125],
            [0.125, 0.125, 0.125],
        ],
        "These are selective only. The pass over the units is missing.": [[0.422, 0.422, 0.422], [0.016, 0.016, 0.016]],
        "These are sparse only. The pass over the examples is missing.": [[0.579, 0.125, 0.005], [0.125, 0.005, 0.579]],
        "These are still ranks. Apply the power law.": [[0.75, 0.75, 0.25], [0.25, 0.25, 0.75]],
    }
    expect(joint_targets, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q3_hidden(joint_targets):
    from lab_checks import expect, uniform

    from deepvis.regularize.targets import SparseSelective

    (z,) = uniform((20, 12))
    expect(joint_targets, {"z": z, "mean": 0.2}, SparseSelective(mean=0.2)(z))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q4
# points: [1, 3]

# %% [markdown]
# ## 4. The steered update
#
# Blend the data's activations with their targets, by a `strength` $\phi$, and leave the rest of CD as it was:
#
# $$
# s_{kj} = (1 - \phi)\, z_{kj} + \phi\, p_{kj} ,
# $$
#
# $$
# \Delta w_{ij} = \varepsilon \big( \langle x_i s_j \rangle_\text{data} - \langle x_i z_j \rangle_\text{recon} \big) .
# $$
#
# Return the change for $\varepsilon = 1$.

# %% [raw]
# # BEGIN SOLUTION


# %%
def steered_update(x, z, x_model, z_model, targets, strength):
    """Inputs (K, I), activations and targets (K, J) -> the change of the weights (J, I)."""
    # BEGIN SOLUTION
    steered = (1 - strength) * z + strength * targets
    return (steered.T @ x - z_model.T @ x_model) / len(x)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q4(steered_update):
    from lab_checks import expect

    inputs = {
        "x": [[1.0, 0.0], [1.0, 1.0]],
        "z": [[0.9], [0.6]],
        "x_model": [[0.5, 0.2], [0.7, 0.4]],
        "z_model": [[0.4], [0.5]],
        "targets": [[0.5], [0.0]],
        "strength": 0.2,
    }
    wanted = [[0.375, 0.1]]
    mistakes = {
        "The blend is the wrong way round. A strength of 0 keeps z.": [[0.075, -0.08]],
        "The targets are added, not blended. The two shares must sum to 1.": [[0.525, 0.16]],
        "This is plain CD. The targets are not used.": [[0.475, 0.16]],
        "Both phases are steered. Steer only the data's.": [[0.405, 0.118]],
        "This is the sum over the batch. Take the mean.": [[0.75, 0.2]],
    }
    expect(steered_update, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q4_hidden(steered_update):
    import torch
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import Phases, ascent_direction

    *matrices, targets = uniform((9, 7), (9, 4), (9, 7), (9, 4), (9, 4))
    phases = Phases(*matrices)
    wanted, _, _ = ascent_direction(phases._replace(z=phases.z.lerp(targets, 0.7)), torch.float32)
    expect(steered_update, phases._asdict() | {"targets": targets, "strength": 0.7}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q5
# points: [1, 3]

# %% [markdown]
# ## 5. Neighbours on a ring
#
# To lay the units out in order, each one pools its neighbours' activations before the ranking. Put `size` units in a
# ring, so that the last lies beside the first. With $d$ for the distance the short way round, and a `width` $\sigma$,
#
# $$
# \omega(j, j') \propto \exp\!\Big(-\frac{d(j, j')^2}{2\sigma^2}\Big) .
# $$
#
# Scale each row to sum to 1.

# %% [raw]
# # BEGIN SOLUTION


# %%
def ring_weights(size, width):
    """The pooling weights (size, size)."""
    # BEGIN SOLUTION
    apart = (torch.arange(size)[:, None] - torch.arange(size)).abs()
    distance = torch.minimum(apart, size - apart)
    weights = torch.exp(-(distance**2) / (2 * width**2))
    return weights / weights.sum(1, keepdim=True)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q5(ring_weights):
    from lab_checks import expect

    inputs = {"size": 3, "width": 0.8}
    wanted = [[0.522, 0.239, 0.239], [0.239, 0.522, 0.239], [0.239, 0.239, 0.522]]
    mistakes = {
        "The ring does not wrap round. The last unit is 1 away from the first.": [
            [0.666, 0.305, 0.029],
            [0.239, 0.522, 0.239],
            [0.029, 0.305, 0.666],
        ],
        "The rows do not sum to 1.": [[1.0, 0.458, 0.458], [0.458, 1.0, 0.458], [0.458, 0.458, 1.0]],
        "The 2 under the squared distance is missing.": [
            [0.705, 0.148, 0.148],
            [0.148, 0.705, 0.148],
            [0.148, 0.148, 0.705],
        ],
        "The width is not squared.": [[0.483, 0.259, 0.259], [0.259, 0.483, 0.259], [0.259, 0.259, 0.483]],
    }
    expect(ring_weights, inputs, wanted, mistakes)
    # A ring with a distance of 2 in it.
    inputs = {"size": 4, "width": 1.5}
    wanted = [
        [0.332, 0.266, 0.136, 0.266],
        [0.266, 0.332, 0.266, 0.136],
        [0.136, 0.266, 0.332, 0.266],
        [0.266, 0.136, 0.266, 0.332],
    ]
    expect(ring_weights, inputs, wanted)


# %%
# HIDDEN
def test_q5_hidden(ring_weights):
    from lab_checks import expect

    from deepvis.regularize.topography import pooling_weights

    for size, width in ((8, 1.5), (7, 0.7)):
        expect(ring_weights, {"size": size, "width": width}, pooling_weights((1, size), width))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [markdown]
# ## Experiment: three RBMs
#
# Run this once the five checks pass. Three RBMs of 64 units learn from the same digits. The first has no targets, and
# the second has yours. The third pools over an 8×8 grid first, whose weights are the Kronecker product of two rings.
#
# The *activity ratio* is the squared mean over the mean square. It is 1 for a constant code, and near 0 for a quiet
# one.

# %% tags=["otter_ignore"]
data = digits(current_profile("quick"))


def learn(strength, pooling):
    generator, always_on = torch.Generator().manual_seed(0), torch.ones(50, 1)
    rbm = RBM(784, 64, generator=generator).requires_grad_(False)
    start_at_means(rbm, data.x_train.mean(0))
    for _ in range(5):
        for batch in data.x_train.split(50):
            x, z, x_model, z_model = rbm.contrast(batch, generator=generator)
            targets = joint_targets(z @ pooling, 0.1) if strength else z
            rbm.weight += 0.3 * steered_update(x, z, x_model, z_model, targets, strength)
            rbm.hidden_bias += 0.3 * steered_update(always_on, z, always_on, z_model, targets, strength)[:, 0]
            rbm.visible_bias += 0.3 * (x - x_model).mean(0)
    return rbm


alone, grid = torch.eye(64), torch.kron(ring_weights(8, 1.0), ring_weights(8, 1.0))
rbms = {"Plain": learn(0, alone), "Sparse and selective": learn(0.8, alone), "Topographic": learn(0.8, grid)}
for name, rbm in rbms.items():
    z = rbm(data.x_test)
    rows, columns = (activity_ratio(z, dim).mean() for dim in (1, 0))
    error = (rbm.decode(z) - data.x_test).square().sum(1).mean()
    print(f"{name:21} activity ratio of rows {rows:.2f}, of columns {columns:.2f}; reconstruction error {error:.1f}")
show_images({name: mosaic(rbm.weight.view(-1, 28, 28), 8, signed=True) for name, rbm in rbms.items()})

# %% [raw]
# # BEGIN QUESTION
# name: written
# points: 5
# manual: true

# %% [markdown]
# ## 6. Where does the order come from?
#
# No weight joins one latent unit to another, and the trained RBM does no pooling. Why, then, are neighbouring filters
# alike in the third picture? Why do they not all become the same? Use the printed numbers to say what the order costs.

# %% [raw]
# # BEGIN SOLUTION

# %% [markdown]
# Pooling gives neighbours similar values, so they get high targets on the same examples. A high target moves a unit's
# weights toward the example, so neighbours grow alike. They then fire together more, and the effect feeds itself (2
# points). The ranking within each example lets only a few units win it, so distant units compete and take different
# examples (2 points). Neighbours now repeat each other, so the same 64 units say less about a digit, and the
# reconstruction error is higher (1 point).

# %% [raw]
# # END SOLUTION

# %% [raw]
# # END QUESTION
