"""The examples of the API reference. Each cell runs by itself, beside a folder `photos`."""

# %% BagOfWordsClassifier
from deepvis import BagOfWordsClassifier, read_folder

paths, labels, _ = read_folder("photos")
model = BagOfWordsClassifier("fast", n_words=64, random_state=0).fit(paths[::2], labels[::2])
print(model.score(paths[1::2], labels[1::2]))

# %% DeepBeliefClassifier
from sklearn.datasets import load_digits

from deepvis import DeepBeliefClassifier

X, y = load_digits(return_X_y=True)
model = DeepBeliefClassifier((64, 64), epochs=10, top_down_epochs=5, pretrain_epochs=20, noise=0, random_state=0)
print(model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]))

# %% SpreadClassifier
from sklearn.datasets import load_wine

from deepvis import SpreadClassifier

X, y = load_wine(return_X_y=True)
model = SpreadClassifier((32, 32), epochs=50, spread_epochs=50, pretrain_epochs=50, noise=0, random_state=0)
print(model.fit(X[::2], y[::2]).predict_proba(X[1::2]).round(2)[:3])

# %% RBMEncoder
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from deepvis import RBMEncoder

X, y = load_digits(return_X_y=True)
pipeline = make_pipeline(RBMEncoder(100, epochs=30, random_state=0), RidgeClassifier())
print(pipeline.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]))

# %% RBM
import torch

from deepvis import RBM

rbm, stripes = RBM(6, 4), torch.tensor([[1.0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]).repeat(20, 1)
optimizer = torch.optim.Adam(rbm.parameters(), lr=0.1)
for _ in range(100):
    optimizer.zero_grad()
    rbm.loss(stripes).backward()
    optimizer.step()
print(rbm.gibbs(torch.rand(5, 6).round(), steps=20))  # mostly stripes

# %% SparseSelective
import torch

from deepvis import SparseSelective

targets = SparseSelective(mean=0.1)(torch.rand(200, 50))
print(targets.mean(0), targets.mean(1))  # all near 0.1

# %% Sparse
import torch

from deepvis import Sparse

print(Sparse(mean=0.1)(torch.rand(5, 50)).mean(1))  # the same for each example

# %% Selective
import torch

from deepvis import Selective

print(Selective(mean=0.1)(torch.rand(50, 5)).mean(0))  # the same for each unit

# %% Topographic
import torch

from deepvis import Topographic

targets = Topographic(shape=(6, 6), mean=0.1)(torch.rand(100, 36))
print(targets[0].view(6, 6).round(decimals=1))  # the high ones are neighbours

# %% Explicit
from sklearn.datasets import load_digits

from deepvis import Explicit, RBMEncoder

X, y = load_digits(return_X_y=True)
codes = RBMEncoder(50, regularizer=Explicit(), epochs=20, random_state=0).fit(X, y).transform(X)
print(codes[y == 3].mean(0).round(1))  # a few units answer to the threes

# %% Temporal
import numpy as np

from deepvis import RBMEncoder, Temporal

frames = np.sin(np.arange(1000)[:, None] / 10 + np.arange(16) / 2)  # a drifting wave
codes = RBMEncoder(20, regularizer=Temporal(), epochs=10, random_state=0).fit_transform(frames)
print(np.abs(np.diff(codes, axis=0)).mean())

# %% dense_sift
import numpy as np

from deepvis import dense_sift

print(dense_sift(np.tri(64, 96), step=8).shape)  # 7 rows and 11 columns of 128 numbers

# %% read_folder
from deepvis import read_folder

paths, labels, ignored = read_folder("photos")
print(paths[0], labels[0], ignored)

# %% load
from deepvis import RBM, load

RBM(6, 4).save("rbm.safetensors")
print(load("rbm.safetensors").weight.shape)

# %% assess, write_report
from deepvis import BagOfWordsClassifier, assess, read_folder, write_report

paths, labels, _ = read_folder("photos")
result = assess(BagOfWordsClassifier("fast", n_words=32), paths, labels, cv=2, mistakes=10)
print(result.accuracy, result.interval)
write_report(result, "report.html")

# %% PartialResultError, SkippedImagesWarning
import warnings

from deepvis import BagOfWordsClassifier, PartialResultError, SkippedImagesWarning, read_folder

paths, labels, _ = read_folder("photos")
with warnings.catch_warnings(action="error", category=SkippedImagesWarning):  # stop at a damaged file
    model = BagOfWordsClassifier("fast", n_words=32).fit(paths, labels)
try:
    model.predict([paths[0], "missing.jpg"])
except PartialResultError as error:
    print(error.partial, error.failures)  # one label, and why position 1 has none
