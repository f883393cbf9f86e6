# %% [markdown]
# # Lab 4: From pixels to a bag of words
#
# You will describe an image's patches by their edges, code them with visual words, and pool the codes into one vector.
# You need the chapters *Describing image patches with SIFT* and *The bag of words*.
#
# An image $Y$ has rows $r$ and columns $c$. Rows count downward, so an angle of 90° points down the page.

# %%
import math

import torch

from deepvis.coding.bag_of_words import lloyd
from deepvis.coding.classification import evaluate_signatures
from deepvis.coding.sift import blocks, normalise
from deepvis.toolbox.plots import plot_curves, show_images
from deepvis.toolbox.profiles import current_profile, photograph, scenes

# %% [raw]
# # BEGIN QUESTION
# name: q1
# points: [1, 3]

# %% [markdown]
# ## 1. Gradients
#
# The gradient points from dark to bright:
#
# $$
# g_x = Y_{r,\,c+1} - Y_{r,\,c-1}, \qquad g_y = Y_{r+1,\,c} - Y_{r-1,\,c} .
# $$
#
# A pixel on the border lacks a neighbour, so leave the border out. Use slices, not loops.

# %% [raw]
# # BEGIN SOLUTION


# %%
def gradients(image):
    """An image (H, W) -> its gradients across and down, each (H - 2, W - 2)."""
    # BEGIN SOLUTION
    across = image[1:-1, 2:] - image[1:-1, :-2]
    down = image[2:, 1:-1] - image[:-2, 1:-1]
    return across, down
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q1(gradients):
    from lab_checks import expect

    inputs = {"image": [[0.0, 3.0, 6.0, 7.0], [1.0, 4.0, 7.0, 8.0], [2.0, 5.0, 9.0, 9.0]]}
    wanted = ([[6.0, 4.0]], [[2.0, 3.0]])
    mistakes = {
        "Wrong axis: the first result is across, along a row.": ([[2.0, 3.0]], [[6.0, 4.0]]),
        "Wrong sign: the gradient points from dark to bright.": ([[-6.0, -4.0]], [[-2.0, -3.0]]),
        "The second result points up. Rows count downward.": ([[6.0, 4.0]], [[-2.0, -3.0]]),
        "The differences are halved. Leave them whole.": ([[3.0, 2.0]], [[1.0, 1.5]]),
        "The top and bottom rows are still there. Leave out the whole border.": (
            [[6.0, 4.0], [6.0, 4.0], [7.0, 4.0]],
            [[2.0, 3.0]],
        ),
    }
    expect(gradients, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q1_hidden(gradients):
    from lab_checks import expect, uniform

    from deepvis.coding import sift

    (image,) = uniform((7, 9))
    expect(gradients, {"image": image}, tuple(part[0, 1:-1, 1:-1] for part in sift.gradients(image[None])))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q2
# points: [1, 3]

# %% [markdown]
# ## 2. Eight orientations
#
# Each gradient is shared between the two nearest of the directions 0°, 45°, ... 315°. Let $a_0, \dots, a_3$ be the
# positive parts of $g_x, g_y, -g_x, -g_y$. A diagonal takes what its two axes have in common, and each axis keeps the
# rest:
#
# $$
# m_q = \min(a_q, a_{q+1}), \qquad o_{2q+1} = \sqrt2\, m_q, \qquad o_{2q} = a_q - m_q - m_{q-1} .
# $$
#
# Here $q$ is counted modulo 4. `torch.stack` and `roll` will help.

# %% [raw]
# # BEGIN SOLUTION


# %%
def orientation_bins(across, down):
    """Gradients (H, W) -> the eight bins (H, W, 8), in the order of their angles."""
    # BEGIN SOLUTION
    reach = torch.stack([across, down, -across, -down], dim=-1).relu()
    shared = torch.minimum(reach, reach.roll(-1, -1))
    straight = reach - shared - shared.roll(1, -1)
    return torch.stack([straight, math.sqrt(2) * shared], dim=-1).flatten(-2)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q2(orientation_bins):
    from lab_checks import expect

    inputs = {"across": [[6.0]], "down": [[2.0]]}
    wanted = [[[4.0, 2.828, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]]
    mistakes = {
        "The diagonals lack their factor, the square root of 2.": [[[4.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]],
        "The axes keep everything. Take away what went to the diagonals.": [
            [[6.0, 2.828, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0]]
        ],
        "Each axis has two diagonals beside it. Take away both.": [[[4.0, 2.828, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0]]],
        "The angles turn the wrong way. Bin 2 points down the page.": [[[4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.828]]],
        "The bins are out of order. Axes and diagonals take turns.": [[[4.0, 0.0, 0.0, 0.0, 2.828, 0.0, 0.0, 0.0]]],
        "Negative values are kept. Take the positive parts first.": [
            [[6.0, 2.828, 6.0, -8.485, 6.0, -8.485, 6.0, -2.828]]
        ],
    }
    expect(orientation_bins, inputs, wanted, mistakes)
    # Two other quadrants.
    inputs = {"across": [[-1.0, 3.0]], "down": [[-4.0, -1.0]]}
    wanted = [[[0.0, 0.0, 0.0, 0.0, 0.0, 1.414, 3.0, 0.0], [2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.414]]]
    expect(orientation_bins, inputs, wanted)


# %%
# HIDDEN
def test_q2_hidden(orientation_bins):
    from lab_checks import expect, uniform

    from deepvis.coding import sift

    across, down = (part - 0.5 for part in uniform((6, 9), (6, 9)))
    wanted = sift.orientation_bins(*sift.orientation_parts(across[None], down[None]))[0].permute(1, 2, 0)
    expect(orientation_bins, {"across": across, "down": down}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q3
# points: [1, 3]

# %% [markdown]
# ## 3. Cells
#
# A *cell* is a square of pixels, and its *histogram* is the sum of each bin over them. The chapter weights the pixels
# by a tent. Here the cells have hard borders, and do not overlap. You may assume that `side` divides the height and the
# width.

# %% [raw]
# # BEGIN SOLUTION


# %%
def cell_histograms(bins, side):
    """Any number of bins (H, W, B) -> histograms (H / side, W / side, B)."""
    # BEGIN SOLUTION
    height, width, count = bins.shape
    return bins.reshape(height // side, side, width // side, side, count).sum((1, 3))
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q3(cell_histograms):
    from lab_checks import expect

    inputs = {"bins": [[[1.0], [2.0], [0.0], [5.0]], [[3.0], [0.0], [6.0], [7.0]]], "side": 2}
    wanted = [[[6.0], [18.0]]]
    mistakes = {
        "This is the mean of each cell. Take the sum.": [[[1.5], [4.5]]],
        "The cells are strips, not squares. Split both axes in two.": [[[8.0], [16.0]]],
        "Wrong axis: each sum takes scattered pixels, not neighbours.": [[[10.0], [14.0]]],
    }
    expect(cell_histograms, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q3_hidden(cell_histograms):
    from lab_checks import expect, uniform
    from torch.nn.functional import avg_pool2d

    (bins,) = uniform((6, 12, 8))
    wanted = 9 * avg_pool2d(bins.permute(2, 0, 1), 3).permute(1, 2, 0)
    expect(cell_histograms, {"bins": bins, "side": 3}, wanted)


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q4
# points: [1, 3]

# %% [markdown]
# ## 4. Soft assignment
#
# A block of 4×4 histograms is a *descriptor*. Each descriptor $\mathbf x$ shares one vote among the words
# $\mathbf w_j$:
#
# $$
# z_j =
# \frac{\exp(-\beta \lVert \mathbf x - \mathbf w_j \rVert^2)}
# {\sum_{j'} \exp(-\beta \lVert \mathbf x - \mathbf w_{j'} \rVert^2)} .
# $$
#
# A large $\beta$ must give hard assignment, not NaN. Look up `torch.cdist` and `softmax`.

# %% [raw]
# # BEGIN SOLUTION


# %%
def assign(x, words, beta):
    """Descriptors (N, I) and words (J, I) -> codes (N, J)."""
    # BEGIN SOLUTION
    scores = -beta * torch.cdist(x, words) ** 2
    return scores.softmax(1)
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q4(assign):
    from lab_checks import expect

    inputs = {"x": [[0.4, 0.0], [0.1, 0.9]], "words": [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]], "beta": 3.0}
    wanted = [[0.626, 0.343, 0.031], [0.083, 0.007, 0.91]]
    mistakes = {
        "Wrong axis: each descriptor's votes must sum to 1.": [[0.879, 0.978, 0.032], [0.121, 0.022, 0.968]],
        "Wrong sign: the farthest word gets the most.": [[0.044, 0.08, 0.877], [0.083, 0.91, 0.007]],
        "The distance is not squared.": [[0.595, 0.327, 0.078], [0.089, 0.03, 0.881]],
        "Beta is missing.": [[0.457, 0.374, 0.168], [0.272, 0.122, 0.606]],
    }
    expect(assign, inputs, wanted, mistakes)
    # Nearly hard assignment.
    inputs = {"x": [[0.4]], "words": [[0.0], [1.0]], "beta": 5000.0}
    wanted = [[1.0, 0.0]]
    expect(assign, inputs, wanted)


# %%
# HIDDEN
def test_q4_hidden(assign):
    from lab_checks import expect, uniform

    from deepvis.coding import bag_of_words

    x, words = uniform((9, 6), (5, 6))
    for beta in (2.0, 400.0):
        expect(assign, {"x": x, "words": words, "beta": beta}, bag_of_words.assign(x, words, None, beta))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [raw]
# # BEGIN QUESTION
# name: q5
# points: [1, 3]

# %% [markdown]
# ## 5. The spatial pyramid
#
# Level $n$ cuts the grid of codes into $n \times n$ equal cells. Keep each word's largest code in each cell. List the
# cells level by level, and within a level row by row. You may assume that every level divides both sides of the grid.

# %% [raw]
# # BEGIN SOLUTION


# %%
def max_pyramid(codes, levels):
    """Codes (R, C, J) -> maxima (cells, J). The levels (1, 2, 4) have 21 cells."""
    # BEGIN SOLUTION
    rows, columns, n_words = codes.shape
    cells = [codes.reshape(n, rows // n, n, columns // n, n_words).amax((1, 3)) for n in levels]
    return torch.cat([level.flatten(0, 1) for level in cells])
    # END SOLUTION


# %% [raw]
# # END SOLUTION

# %% [raw]
# # BEGIN TESTS


# %%
def test_q5(max_pyramid):
    from lab_checks import expect

    inputs = {"codes": [[[0.8], [0.0], [0.1], [0.3]], [[0.2], [0.4], [0.6], [0.0]]], "levels": (1, 2)}
    wanted = [[0.8], [0.8], [0.3], [0.4], [0.6]]
    mistakes = {
        "This is average pooling. Keep the largest code.": [[0.3], [0.4], [0.2], [0.3], [0.3]],
        "The cells go column by column. List them row by row.": [[0.8], [0.8], [0.4], [0.3], [0.6]],
        "The levels are in the wrong order.": [[0.8], [0.3], [0.4], [0.6], [0.8]],
        "Wrong axis: each cell takes scattered codes, not neighbours.": [[0.8], [0.8], [0.3], [0.6], [0.4]],
    }
    expect(max_pyramid, inputs, wanted, mistakes)


# %%
# HIDDEN
def test_q5_hidden(max_pyramid):
    from lab_checks import expect, uniform

    from deepvis.coding import bag_of_words

    (codes,) = uniform((8, 12, 5))
    for levels in ((1, 2, 4), (2,)):
        expect(max_pyramid, {"codes": codes, "levels": levels}, bag_of_words.max_pyramid(codes, levels))


# %% [raw]
# # END TESTS

# %% [raw]
# # END QUESTION

# %% [markdown]
# ## Experiment: which photograph?
#
# Run this once the five checks pass. First, your eight bins for one photograph. Dark marks a strong response.

# %% tags=["otter_ignore"]
planes = orientation_bins(*gradients(photograph("camera.png", 200))).clamp(max=0.3)
show_images({f"{45 * n}°": -planes[..., n] for n in range(8)}, height=1.9, columns=4)

# %% [markdown]
# The task is to tell which of ten photographs a crop comes from. The crops are cut at random places. Those from the
# left half of each photograph train a linear classifier and those from the right half test it. The library joins your
# cells into descriptors, and finds 64 words by k-means in the left halves.

# %% tags=["otter_ignore"]
task, generator = scenes(current_profile("quick")), torch.Generator().manual_seed(0)


def describe(image):
    cells = cell_histograms(orientation_bins(*gradients(image[:74, :74])), 4)
    return normalise(blocks(cells, 4, 1, 2).flatten(2)[None], floor=0.1)[0].flatten(0, 1)  # (64, 128)


descriptors = torch.stack([describe(image) for image in task.images])
sample = descriptors[task.splits[0][0]].flatten(0, 1)
words = lloyd(sample, sample[torch.randperm(len(sample), generator=generator)[:64]], iterations=5)

betas, pyramids = (1, 5, 25, 125), {"whole image": (1,), "pyramid": (1, 2, 4)}
accuracies = {name: [] for name in pyramids}
for beta in betas:
    codes = assign(descriptors.flatten(0, 1), words, beta).view(-1, 8, 8, 64)
    for name, levels in pyramids.items():
        signatures = torch.stack([max_pyramid(grid, levels).flatten() for grid in codes])
        accuracies[name].append(100 * evaluate_signatures(signatures, task.labels, task.splits[:1], cost=1.0).mean)
plot_curves({name: (betas, values) for name, values in accuracies.items()}, "β", "accuracy (%)", xscale="log")

# %% [raw]
# # BEGIN QUESTION
# name: written
# points: 5
# manual: true

# %% [markdown]
# ## 6. When does a pyramid help?
#
# On photographs of whole scenes, the pyramid usually beats pooling over the whole image. Compare the best point of each
# curve here, and explain what you find from the way that the crops were made. Why might the pyramid still help when the
# codes are nearly hard?

# %% [raw]
# # BEGIN SOLUTION

# %% [markdown]
# The two best points are about level, and with soft codes the pyramid is worse (1 point). The crops are cut at random
# places, so where a word lies in a crop says nothing about its class. The small cells add noise, and there are only 20
# training crops of each class from which to learn to ignore it (2 points). With hard codes, the maximum over the whole
# image says only whether a word occurs. The number of cells in which it occurs also says roughly how often, and that
# tells textures apart (2 points).

# %% [raw]
# # END SOLUTION

# %% [raw]
# # END QUESTION
