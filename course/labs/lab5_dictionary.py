# %% [markdown]
# # Lab 5: An RBM dictionary, and a fair score
#
# You will code images with words that an RBM has learned, and then measure how well they are classified without fooling
# yourself. You need the chapters *From signatures to a score* and *RBM dictionaries*.

# %%
import math

import torch
from torch.nn import functional as F

from deepvis.coding.bag_of_words import Extractor
from deepvis.coding.dictionaries import RBMDictionary, SpheredInputs, word_colours
from deepvis.toolbox.plots import plot_curves, show_words
from deepvis.toolbox.profiles import current_profile, scenes

# %% [raw]
# # BEGIN QUESTION
# name: q1
# points: [1, 3]

# %% [markdown]
# ## 1. What to feed the RBM
#
# Gaussian inputs want entries of about unit size. Take the square roots of a descriptor $\mathbf d$, subtract the
# `centre` $\mathbf m$, multiply by the `whitener` $A$, and scale to a common length:
#
# $$
# \mathbf y =
# (\sqrt{\mathbf d} - \mathbf m)\, A, \qquad
# \mathbf x = \sqrt D\, \frac{\mathbf y}{\lVert \mathbf y \rVert} .
# $$
#
# Here $D$ is the number of directions that the whitener keeps. Look up `F.normalize`.

# %% [raw]
# # BEGIN SOLUTION


# %%
def sphere(descriptors, centre, whitener):
    """Descriptors (N, I), a centre (I,) and a whitener (I, D) -> inputs (N, D)."""
    # BEGIN SOLUTION
    y = (descriptors.sqrt() - centre) @ whitener
    return math.sqrt(y.shape[1]) * F.normalize(y, dim=1)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q1(sphere):
    from lab_checks import expect

    inputs = {
        "descriptors": [[0.04, 0.25, 0.81], [0.64, 0.0, 0.36]],
        "centre": [0.3, 0.2, 0.4],
        "whitener": [[1.0, 0.5], [-1.0, 2.0], [0.5, 1.0]],
    }
    wanted = [[-0.2, 1.4], [1.411, 0.088]]
    mistakes = {
        "The square root of the descriptor is missing.": [[-0.377, 1.363], [1.255, -0.652]],
        "The centre is not subtracted.": [[0.106, 1.41], [1.046, 0.951]],
        "Wrong axis: scale each descriptor, not each direction.": [[-0.261, 1.413], [1.39, 0.067]],
        "The rows have length 1. Multiply by the square root of D.": [[-0.141, 0.99], [0.998, 0.062]],
        "D counts the directions that are kept, not the descriptor's entries.": [[-0.245, 1.715], [1.729, 0.108]],
    }
    expect(sphere, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q1_hidden(sphere):
    from lab_checks import expect, uniform

    from deepvis.coding.dictionaries import SpheredInputs

    (d,) = uniform((30, 8))
    inputs = SpheredInputs(8).fit(d)
    expect(sphere, {"descriptors": d[:9], "centre": inputs.centre, "whitener": inputs.whitener}, inputs(d[:9]))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q2
# points: [1, 3]

# %% [markdown]
# ## 2. Pool first
#
# The code of word $j$ is an RBM's activation, and an image's *signature* keeps its largest value over the descriptors
# $n$:
#
# $$
# v_j = \max_n \sigma(\mathbf w_j \cdot \mathbf x_n + b_j) .
# $$
#
# The sigmoid never reverses an order. Use that to compute only $J$ sigmoids, not $NJ$.

# %% [raw]
# # BEGIN SOLUTION


# %%
def signature(x, weight, bias):
    """One image's inputs (N, D), the words (J, D) and their biases (J,) -> its signature (J,)."""
    # BEGIN SOLUTION
    return torch.sigmoid((x @ weight.T).amax(0) + bias)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q2(signature):
    from lab_checks import expect

    inputs = {"x": [[1.0, 0.0], [0.0, 2.0], [-1.0, 1.0]], "weight": [[1.0, -1.0], [0.5, 2.0]], "bias": [-0.5, -3.0]}
    wanted = [0.622, 0.731]
    mistakes = {
        "The bias is missing.": [0.731, 0.982],
        "This takes the mean of the products. Take the largest.": [0.182, 0.269],
        "The inputs are pooled too early. Multiply by the words first.": [0.182, 0.818],
        "The sigmoid is missing.": [0.5, 1.0],
    }
    expect(signature, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q2_hidden(signature):
    from lab_checks import expect, uniform

    from deepvis.shallow.rbm import RBM

    x, _, w, c, b = uniform((9, 7), (9, 4), (4, 7), (7,), (4,))
    w, rbm = 4 * w - 2, RBM(7, 4)
    rbm.load_state_dict({"weight": w, "visible_bias": c, "hidden_bias": b})
    expect(signature, {"x": x, "weight": w, "bias": b}, rbm(x).amax(0))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q3
# points: [1, 3]

# %% [markdown]
# ## 3. Standardise without peeking
#
# Signatures have no negative entries, so they all point roughly the same way. Subtract the mean signature, and then
# scale each one to length 1. The mean is something learned, so it must come from the training images alone.

# %% [raw]
# # BEGIN SOLUTION


# %%
def standardise(signatures, training):
    """Signatures (N, J) and the training images' (M, J) -> standardised signatures (N, J)."""
    # BEGIN SOLUTION
    return F.normalize(signatures - training.mean(0), dim=1)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q3(standardise):
    from lab_checks import expect

    inputs = {"signatures": [[0.9, 0.1], [0.4, 0.8]], "training": [[0.2, 0.6], [0.5, 0.4], [0.2, 0.8]]}
    wanted = [[0.768, -0.64], [0.447, 0.894]]
    mistakes = {
        "The mean comes from the test images. Use the training images.": [[0.581, -0.814], [-0.581, 0.814]],
        "The test images leak into the mean. Use the training images alone.": [[0.723, -0.691], [-0.152, 0.988]],
        "One mean serves all the words. Each word needs its own.": [[0.789, -0.614], [-0.141, 0.99]],
        "Wrong axis: scale each signature, not each word.": [[0.986, -0.928], [0.164, 0.371]],
        "The signatures are not scaled to length 1.": [[0.6, -0.5], [0.1, 0.2]],
    }
    expect(standardise, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q3_hidden(standardise):
    from lab_checks import expect, uniform

    from deepvis.coding.classification import LinearSVM

    (signatures, training), svm = uniform((6, 5), (9, 5)), LinearSVM(5, 2)
    svm.centre = training.mean(0)
    expect(standardise, {"signatures": signatures, "training": training}, svm.standardise(signatures))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q4
# points: [1, 3]

# %% [markdown]
# ## 4. One trial's split
#
# A *trial* draws `n_train` training images from each class, and tests on all the others. You are handed the draw:
# `order` lists the images' numbers, shuffled. From each class, take the `n_train` images that come first in `order`.

# %% [raw]
# # BEGIN SOLUTION


# %%
def training_mask(labels, n_train, order):
    """Class numbers (N,) and a permutation (N,) -> a Boolean tensor (N,), True for the training images."""
    # BEGIN SOLUTION
    chosen = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique():
        chosen[order[labels[order] == label][:n_train]] = True
    return chosen
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q4(training_mask):
    from lab_checks import expect

    inputs = {"labels": [0, 0, 0, 0, 1, 1, 1], "n_train": 2, "order": [3, 1, 6, 0, 5, 2, 4]}
    wanted = [False, True, False, True, False, True, True]
    mistakes = {
        "The order is ignored, so every trial would be the same.": [True, True, False, False, True, True, False],
        "This takes n_train images in all. Take so many from each class.": [
            False,
            True,
            False,
            True,
            False,
            False,
            False,
        ],
        "The labels are not shuffled with the images. Look them up in the same order.": [
            False,
            True,
            True,
            True,
            False,
            True,
            False,
        ],
        "This marks the test images. Mark the training images.": [True, False, True, False, True, False, False],
    }
    expect(training_mask, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q4_hidden(training_mask):
    from lab_checks import expect, uniform

    values, draw = uniform((40,), (40,))
    labels, order = 2 * (4 * values).long(), draw.argsort()
    place = order.argsort()
    earlier = ((labels[:, None] == labels) & (place < place[:, None])).sum(1)
    expect(training_mask, {"labels": labels, "n_train": 3, "order": order}, earlier < 3)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q5
# points: [1, 3]

# %% [markdown]
# ## 5. Every class counts the same
#
# A classifier that always says "cat" is 90% right on nine cats and a dog. So find the accuracy $A_c$ within each of the
# $M$ classes that occur in `truth`, and average those:
#
# $$
# \bar A = \frac1M \sum_c A_c .
# $$

# %% [raw]
# # BEGIN SOLUTION


# %%
def mean_class_accuracy(truth, predicted):
    """True and predicted class numbers (N,) -> one number from 0 to 1."""
    # BEGIN SOLUTION
    shares = [(predicted == truth)[truth == label].float().mean() for label in truth.unique()]
    return float(sum(shares) / len(shares))
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q5(mean_class_accuracy):
    from lab_checks import expect

    inputs = {"truth": [0, 0, 0, 0, 0, 1, 1], "predicted": [0, 0, 0, 0, 0, 0, 1]}
    wanted = 0.75
    mistakes = {
        "This is the plain accuracy, in which large classes count for more.": 0.857,
        "The images are grouped by their predicted class. Group them by the true one.": 0.917,
        "This is a percentage. Return a share from 0 to 1.": 75.0,
    }
    expect(mean_class_accuracy, inputs, wanted, mistakes)
    # Some class numbers do not occur.
    inputs = {"truth": [0, 3, 3, 3], "predicted": [1, 3, 3, 0]}
    wanted = 0.333
    expect(mean_class_accuracy, inputs, wanted)


# %%
# HIDDEN
def test_q5_hidden(mean_class_accuracy):
    from lab_checks import expect, uniform

    from deepvis.coding import classification

    truth, guesses, luck = uniform((60,), (60,), (60,))
    truth = 2 * (4 * truth**2).long()
    predicted = truth.where(luck < 0.6, (8 * guesses).long())
    wanted = classification.mean_class_accuracy(truth.numpy(), predicted.numpy())
    expect(mean_class_accuracy, {"truth": truth, "predicted": predicted}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [markdown]
# ## Experiment: two scores for one classifier
#
# Run this once the five checks pass. The task is to tell which of ten photographs a crop comes from. Each half of each
# photograph gives 20 crops of 80×80 pixels, cut at random places. An RBM learns 128 words from the left halves.

# %% tags=["otter_ignore"]
task, generator = scenes(current_profile("quick")), torch.Generator().manual_seed(0)
left, right = task.splits[0]
labels = torch.tensor([sorted(set(task.labels)).index(name) for name in task.labels])
descriptors = Extractor()(torch.stack(task.images)).flatten(1, 2)

dictionary = RBMDictionary(SpheredInputs(128), 128, updates=200).fit(descriptors[left].flatten(0, 1), generator)
inputs, rbm = dictionary.inputs, dictionary.rbm
signatures = torch.stack(
    [signature(sphere(d, inputs.centre, inputs.whitener), rbm.weight, rbm.hidden_bias) for d in descriptors]
)
palette = word_colours(torch.eye(8).repeat(1, 16))[:, 0, 0]
show_words({"Sixty of the words": word_colours(dictionary.words[:60])}, palette)

# %% [markdown]
# Each trial draws its training crops from the left halves, and gives a test crop the class of the most similar one. We
# score that same classifier twice: on the other crops of the left halves, and on the crops of the right halves.


# %% tags=["otter_ignore"]
def trial(n_train):
    chosen = training_mask(labels[left], n_train, torch.randperm(len(left), generator=generator)).numpy()
    train = left[chosen]
    x = standardise(signatures, signatures[train])
    predicted = labels[train][(x @ x[train].T).argmax(1)]
    return [100 * mean_class_accuracy(labels[test], predicted[test]) for test in (left[~chosen], right)]


counts = (1, 2, 4, 8, 16)
scores = torch.tensor([[trial(n_train) for _ in range(10)] for n_train in counts])
means, deviations, curves = scores.mean(1), scores.std(1, correction=0), {}
for at, name in enumerate(("left halves", "right halves")):
    curves[name] = counts, means[:, at]
    print(f"Tested on the {name}, after 16 crops a class: {means[-1, at]:.1f} ± {deviations[-1, at]:.1f}%")
plot_curves(curves, "training crops in each class", "mean class accuracy (%)")

# %% [raw]
# # BEGIN QUESTION
# name: written
# points: 5
# manual: true

# %% [markdown]
# ## 6. Which score would you report?
#
# No test crop is ever a training crop, yet the two curves differ. Give two ways in which the higher one has seen its
# test data. Which score would you report? Does the deviation over the trials warn you of the trouble?

# %% [raw]
# # BEGIN SOLUTION

# %% [markdown]
# Crops of one half overlap, so a test crop often shares pixels with a training crop, and the classifier need only
# recognise them (2 points). The words and the whitener were also learned from all the left crops, those used for
# testing included (1 point). Report the score on the right halves, which share no pixel with anything that was learned
# from. It is harder for a second reason too, since the two halves may show different things (1 point). The deviation
# gives no warning. It measures the luck of the draw, and every trial has the same leak (1 point).

# %% [raw]
# # END SOLUTION

# %% [raw]
# # END QUESTION
