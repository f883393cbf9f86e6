# %% [markdown]
# # Lab 3: Stacking, and targets from above
#
# You will stack RBMs into a deep network, and then pass the labels down through it in two ways. You need the chapters
# *Stacking layers, one at a time* and *Targets from above*.
#
# Layers are numbered from 1, the input, to $L$, the output. A batch holds $K$ examples, one in each row. The weights
# $W_l$ have a row for each unit of layer $l + 1$, and a column for each unit of layer $l$.

# %%
import copy
from dataclasses import replace

import torch

from deepvis.deep.fine_tuning import error_rate
from deepvis.deep.top_down import PRINTED, Passes, TopDownNet, fit_output, train_top_down
from deepvis.regularize.targets import SparseSelective
from deepvis.shallow.rbm import RBM, start_at_means, train_rbm
from deepvis.toolbox.plots import plot_curves
from deepvis.toolbox.profiles import current_profile, digits
from deepvis.toolbox.training import Watch

# %% [raw]
# # BEGIN QUESTION
# name: q1
# points: [1, 3]

# %% [markdown]
# ## 1. The forward pass
#
# Each layer codes the activations of the layer below:
#
# $$
# \mathbf z_{l+1} = \sigma(\mathbf z_l W_l^\top + \mathbf b_l) .
# $$
#
# `layers` holds a pair `(weight, bias)` for each step, from the bottom up. Return a list of the activations after each
# step. Leave the input out.

# %% [raw]
# # BEGIN SOLUTION


# %%
def forward_pass(x, layers):
    """Inputs (K, I) -> a list with the activations (K, units) of each layer."""
    # BEGIN SOLUTION
    codes = []
    for weight, bias in layers:
        x = torch.sigmoid(x @ weight.T + bias)
        codes.append(x)
    return codes
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q1(forward_pass):
    from lab_checks import expect

    inputs = {"x": [[1.0, 0.5]], "layers": (([[1.0, -1.0], [0.5, 2.0]], [0.5, -1.0]), ([[2.0, -1.0]], [0.3]))}
    wanted = ([[0.731, 0.622]], [[0.758]])
    mistakes = {
        "The biases are missing.": ([[0.622, 0.818]], [[0.605]]),
        "The sigmoid is missing.": ([[1.0, 0.5]], [[1.8]]),
        "The list starts with the input. Leave it out.": ([[1.0, 0.5]], [[0.731, 0.622]], [[0.758]]),
        "Only the top layer is returned. Return a list of them all.": [[0.758]],
    }
    expect(forward_pass, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q1_hidden(forward_pass):
    from lab_checks import expect, uniform
    from torch.nn.functional import linear

    x, *values = uniform((6, 5), (4, 5), (4,), (3, 4), (3,), (2, 3), (2,))
    layers, wanted = tuple(zip(values[::2], values[1::2], strict=True)), [x]
    for layer in layers:
        wanted.append(linear(wanted[-1], *layer).sigmoid())
    expect(forward_pass, {"x": x, "layers": layers}, tuple(wanted[1:]))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q2
# points: [1, 3]

# %% [markdown]
# ## 2. The greedy recipe
#
# Train a layer on the data. Freeze it, compute its codes, and train the next layer on those. Do so once for each width
# in `sizes`.
#
# `learn_layer(inputs, n_hidden)` does the training, and returns a pair `(weight, bias)`. Call it once for each layer.

# %% [raw]
# # BEGIN SOLUTION


# %%
def stack(data, sizes, learn_layer):
    """Data (N, I) -> a list of pairs (weight, bias), from the bottom up."""
    # BEGIN SOLUTION
    layers = []
    for n_hidden in sizes:
        weight, bias = learn_layer(data, n_hidden)
        layers.append((weight, bias))
        data = torch.sigmoid(data @ weight.T + bias)
    return layers
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q2(stack):
    from lab_checks import expect

    def copy_first_rows(inputs, n_hidden):
        return inputs[:n_hidden], inputs[:n_hidden, 0]

    inputs = {"data": [[1.0, 0.5], [-1.0, 2.0]], "sizes": (2, 1), "learn_layer": copy_first_rows}
    wanted = (([[1.0, 0.5], [-1.0, 2.0]], [1.0, -1.0]), ([[0.905, 0.269]], [0.905]))
    mistakes = {
        "Every layer learns from the raw data. Give it the codes of the layer below.": (
            ([[1.0, 0.5], [-1.0, 2.0]], [1.0, -1.0]),
            ([[1.0, 0.5]], [1.0]),
        ),
        "The codes that are passed up have no sigmoid.": (
            ([[1.0, 0.5], [-1.0, 2.0]], [1.0, -1.0]),
            ([[2.25, -1.0]], [2.25]),
        ),
        "The codes that are passed up have no bias.": (
            ([[1.0, 0.5], [-1.0, 2.0]], [1.0, -1.0]),
            ([[0.777, 0.5]], [0.777]),
        ),
    }
    expect(stack, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q2_hidden(stack):
    from lab_checks import expect, uniform
    from torch.nn.functional import linear

    def learn_layer(inputs, n_hidden):
        return inputs[-n_hidden:] - 0.5, inputs[:n_hidden, -1]

    (data,), wanted = uniform((8, 5)), []
    codes = data
    for size in (4, 6, 3):
        wanted.append(learn_layer(codes, size))
        codes = linear(codes, *wanted[-1]).sigmoid()
    expect(stack, {"data": data, "sizes": (4, 6, 3), "learn_layer": learn_layer}, tuple(wanted))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q3
# points: [1, 3]

# %% [markdown]
# ## 3. How much to listen
#
# Layers near the output should listen more to it. One number $\zeta$ sets the blend of every layer:
#
# $$
# \phi_l = \frac{(l - 1)^\zeta}{(l - 1)^\zeta + (L - l)^\zeta} .
# $$
#
# Return a tensor of the blends for $l = 2, \dots, L$.

# %% [raw]
# # BEGIN SOLUTION


# %%
def blends(n_layers, zeta):
    """The blends (n_layers - 1,), from the lowest hidden layer up to the output."""
    # BEGIN SOLUTION
    layer = torch.arange(2.0, n_layers + 1)
    below, above = (layer - 1) ** zeta, (n_layers - layer) ** zeta
    return below / (below + above)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q3(blends):
    from lab_checks import expect

    inputs = {"n_layers": 5, "zeta": 2.0}
    wanted = [0.1, 0.5, 0.9, 1.0]
    mistakes = {
        "The fraction is the wrong way round. The output's blend is 1.": [0.9, 0.5, 0.1, 0.0],
        "The input layer is included. Start at layer 2.": [0.0, 0.1, 0.5, 0.9, 1.0],
        "The output layer is missing. A range stops before its end.": [0.1, 0.5, 0.9],
        "The power zeta is missing.": [0.25, 0.5, 0.75, 1.0],
    }
    expect(blends, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q3_hidden(blends):
    from lab_checks import expect

    from deepvis.deep.top_down import blend_schedule

    for n_layers, zeta in ((7, 0.5), (4, 3.0)):
        expect(blends, {"n_layers": n_layers, "zeta": zeta}, blend_schedule(n_layers, zeta))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q4
# points: [1, 3]

# %% [markdown]
# ## 4. The printed rule
#
# The thesis decodes a target from the merged layer above, with the weights and the input biases of the RBM between
# them. It then merges the target with the layer's own activations:
#
# $$
# \mathbf t_l = \sigma(\mathbf s_{l+1} W_l + \mathbf c_l) ,
# $$
#
# $$
# \mathbf s_l = (1 - \phi_l)\, \mathbf z_l + \phi_l\, \mathbf t_l .
# $$

# %% [raw]
# # BEGIN SOLUTION


# %%
def merge(z, s_above, weight, visible_bias, blend):
    """Activations (K, I) and the merged layer above (K, J) -> this layer, merged (K, I)."""
    # BEGIN SOLUTION
    target = torch.sigmoid(s_above @ weight + visible_bias)
    return (1 - blend) * z + blend * target
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q4(merge):
    from lab_checks import expect

    inputs = {
        "z": [[0.9, 0.2, 0.4]],
        "s_above": [[0.0, 1.0]],
        "weight": [[1.0, -1.0, 0.5], [0.0, 2.0, -1.5]],
        "visible_bias": [0.5, -1.0, 1.0],
        "blend": 0.25,
    }
    wanted = [[0.831, 0.333, 0.394]]
    mistakes = {
        "The blend is the wrong way round. A blend of 0 keeps z.": [[0.692, 0.598, 0.383]],
        "This is the target alone. Merge it with z.": [[0.622, 0.731, 0.378]],
        "The bias is missing from the decoder.": [[0.8, 0.37, 0.346]],
        "The sigmoid is missing from the decoder.": [[0.8, 0.4, 0.175]],
    }
    expect(merge, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q4_hidden(merge):
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import RBM

    z, s, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    inputs = {"z": z, "s_above": s, "weight": w, "visible_bias": c, "blend": 0.7}
    expect(merge, inputs, z.lerp(rbm.decode(s), 0.7))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q5
# points: [1, 3]

# %% [markdown]
# ## 5. The repair
#
# The book's rule passes down only the *change* that is wanted in the layer above. With $\odot$ for the product entry by
# entry,
#
# $$
# \mathbf t_l =
# \mathbf z_l + \mathbf z_l (1 - \mathbf z_l) \odot \big( (\mathbf s_{l+1} - \mathbf z_{l+1})\, W_l \big) .
# $$
#
# The target may leave the range from 0 to 1. Do not clip it.

# %% [raw]
# # BEGIN SOLUTION


# %%
def difference_target(z, z_above, s_above, weight):
    """Activations (K, I), and the layer above as it is and as it should be (K, J) -> targets (K, I)."""
    # BEGIN SOLUTION
    return z + z * (1 - z) * ((s_above - z_above) @ weight)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q5(difference_target):
    from lab_checks import expect

    inputs = {
        "z": [[0.9, 0.2, 0.4]],
        "z_above": [[0.7, 0.4]],
        "s_above": [[0.0, 1.0]],
        "weight": [[1.0, -1.0, 0.5], [0.0, 2.0, -1.5]],
    }
    wanted = [[0.837, 0.504, 0.1]]
    mistakes = {
        "Wrong sign: the change is what is wanted minus what is there.": [[0.963, -0.104, 0.7]],
        "The slope of the sigmoid is missing.": [[0.2, 2.1, -0.85]],
        "The subtraction is missing. Send down the change, not the target.": [[0.9, 0.52, 0.04]],
        "This is only the change. Add it to z.": [[-0.063, 0.304, -0.3]],
    }
    expect(difference_target, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q5_hidden(difference_target):
    from lab_checks import expect, uniform

    from deepvis.deep.top_down import difference
    from deepvis.shallow.rbm import RBM

    z, s, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    inputs = {"z": z, "z_above": s.flip(0), "s_above": 5 * s, "weight": w}
    expect(difference_target, inputs, difference(rbm, z, s.flip(0), 5 * s))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [markdown]
# ## Experiment: the two rules side by side
#
# Run this once the five checks pass. Your recipe stacks two sparse RBMs, and the library fits an output layer on top.

# %% tags=["otter_ignore"]
data, generator = digits(current_profile("quick")), torch.Generator().manual_seed(0)
sizes, rbms = (100, 80), []


def learn_rbm(inputs, n_hidden):
    rbm, targets = RBM(inputs.shape[1], n_hidden, generator=generator), SparseSelective(mean=0.08, strength=0.15)
    start_at_means(rbm, inputs.mean(0), targets)
    train_rbm(rbm, inputs, targets, epochs=5, rate=0.1, momentum=0.9, generator=generator)
    rbms.append(rbm)
    return rbm.weight.detach(), rbm.hidden_bias.detach()


stack(data.x_train, sizes, learn_rbm)
stacked = TopDownNet(rbms, n_classes=10)
fit_output(stacked, data.x_train, data.y_train, generator)

# %% [markdown]
# Now two copies go on learning, each with one of your rules. The library runs the loop. For the repaired rule it also
# multiplies the output's miss by a gain of 200, as in the chapter. A layer's *contrast* is the deviation of a unit's
# activation over the examples, averaged over the units.

# %% tags=["otter_ignore"]
blend_for_width = dict(zip(sizes, blends(4, 1.0).tolist(), strict=False))


# The library may work in 16 bits, so these two convert to and fro.
def printed(above, z, z_above, s_above):
    z, s_above, weight, bias = (part.float() for part in (z, s_above, above.weight, above.visible_bias))
    return merge(z, s_above, weight, bias, blend_for_width[z.shape[1]]).to(z_above)


def repaired(above, z, z_above, s_above):
    return difference_target(z.float(), z_above.float(), s_above.float(), above.weight.float()).to(z)


def report(name, net):
    codes = forward_pass(data.x_test, [(rbm.weight, rbm.hidden_bias) for rbm in net.hidden])
    contrast, error = codes[-1].std(0).mean(), error_rate(net, data.x_test, data.y_test)
    print(f"{name:9} error {error:.1f}%, contrast of the top hidden layer {contrast:.3f}")


def phase_two(name, passes, rate):
    net = copy.deepcopy(stacked)
    watch = Watch(validate=lambda: error_rate(net, data.x_test, data.y_test))
    history = train_top_down(
        net, data.x_train, data.y_train, passes, epochs=4, rate=rate, generator=generator, watch=watch
    )
    report(name, net)
    return range(len(history.validation)), history.validation


report("stacked", stacked)
# `merge` has blended already, so the library's own schedule is turned off.
rules = {"printed": (replace(PRINTED, signal=printed, zeta=None), 0.01), "repaired": (Passes(repaired), 0.002)}
plot_curves({name: phase_two(name, *rule) for name, rule in rules.items()}, "epoch", "held-out error (%)")

# %% [raw]
# # BEGIN QUESTION
# name: written
# points: 5
# manual: true

# %% [markdown]
# ## 6. A teacher who is never silent
#
# Suppose that the network's answer is already exactly right, so that $\mathbf s_L = \mathbf z_L$. What does each rule
# then ask of the top hidden layer? Use this, and the contrasts, to explain the two curves.

# %% [raw]
# # BEGIN SOLUTION

# %% [markdown]
# The repaired rule sends down a difference of zero. Its target is $\mathbf z_l$ itself, and the RBM learns as if there
# were no labels (2 points). The printed rule still decodes the label, and the decoder has only one answer for each
# class. Every example is pulled toward that answer, whether it was right or wrong (2 points). So the printed rule
# washes out the detail that the output layer was using: the contrast falls, and the error rises. The repaired rule
# pulls only where there are mistakes, and the error falls (1 point).

# %% [raw]
# # END SOLUTION

# %% [raw]
# # END QUESTION
