"""Coding and pooling with 1,024 words beside SPAMS's lasso, the solver behind sparse-coding dictionaries."""

import numpy as np
import spams
import torch

from benchmarks.harness import THREADS, Row, drain, in_float32, on_all_cores, race, with_bfloat16
from deepvis.coding.bag_of_words import LEVELS, Extractor
from deepvis.coding.dictionaries import RBMDictionary, SpheredInputs
from deepvis.toolbox.images import read_image
from deepvis.toolbox.parallel import parallel_map
from deepvis.toolbox.profiles import Profile, scenes
from deepvis.toolbox.streaming import IMAGES_PER_BATCH
from deepvis.toolbox.training import make_generator

PENALTY = 0.15  # as in ScSPM
REPEATS = 10  # our side is too quick to time in one pass


def spams_lasso(columns: np.ndarray, atoms: np.ndarray) -> list:
    """One call for each core. SPAMS's own threads are as fast alone, but can slow fourfold after PyTorch's have run."""
    parts = map(np.asfortranarray, np.array_split(columns, THREADS, axis=1))
    return on_all_cores(lambda part: spams.lasso(part, D=atoms, lambda1=PENALTY, numThreads=1), parts)


def run(profile: Profile) -> list[Row]:
    greys = [read_image(image) for image in scenes(profile).images]
    usual_size = torch.tensor([grey.shape for grey in greys]).mode(0).values.tolist()
    greys = [grey for grey in greys if list(grey.shape) == usual_size]
    grids = Extractor()(torch.stack(greys[:: max(1, len(greys) // 100)]))
    descriptors = grids.flatten(0, 2)
    dictionary = RBMDictionary(SpheredInputs(128), 1024).fit(descriptors, make_generator(0))
    columns = np.asfortranarray(descriptors.numpy().T)
    atoms = spams.trainDL(columns, K=1024, lambda1=PENALTY, iter=200, numThreads=THREADS, verbose=False)

    def ours() -> None:
        drain(parallel_map(lambda batch: dictionary.max_pooled(batch, LEVELS), grids.split(IMAGES_PER_BATCH) * REPEATS))

    def lasso():
        return spams_lasso(columns, atoms)

    seconds, _ = race({"peer": lasso, "ours": ours, "float32": in_float32(ours)}, rounds=5)
    peer, count = ("SPAMS lasso", len(descriptors) / seconds["peer"]), REPEATS * len(descriptors)
    return [
        Row("Coding and pooling", "descriptors", count / seconds["ours"], *peer, with_bfloat16(80), "peer only codes"),
        Row("Coding and pooling, float32", "descriptors", count / seconds["float32"], *peer, 35),
    ]
