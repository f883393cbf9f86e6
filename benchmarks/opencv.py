"""The usual OpenCV and scikit-learn pipeline. It imports no PyTorch: `python -m benchmarks.opencv FOLDER` fits it."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.datasets import load_files
from sklearn.svm import LinearSVC

WORDS, STEP, PATCH, SAMPLE = 1024, 8, 16, 100_000


@cache
def _keypoints(height: int, width: int, step: int) -> list[cv2.KeyPoint]:
    """Our centred grid. OpenCV's descriptor spans six times a keypoint's size."""
    down, across = (range((size - PATCH) % step // 2, size - PATCH + 1, step) for size in (height, width))
    return [cv2.KeyPoint(x + PATCH // 2, y + PATCH // 2, PATCH / 6, 0) for y in down for x in across]


def opencv_sift(grey: np.ndarray, step: int) -> np.ndarray:
    """Descriptors (N, 128) on our grid, for a uint8 (H, W) image."""
    return cv2.SIFT.create().compute(grey, _keypoints(*grey.shape, step))[1]


def describe(path: str) -> np.ndarray:
    grey = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    if (scale := 300 / max(grey.shape)) < 1:
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return opencv_sift(grey, STEP).reshape((grey.shape[0] - PATCH) // STEP + 1, -1, 128)


def pyramid_histogram(words: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(words.shape)
    counts = []
    for level in (1, 2, 4):
        cell = rows * level // words.shape[0] * level + columns * level // words.shape[1]
        counts.append(np.bincount((cell * WORDS + words).ravel(), minlength=level**2 * WORDS))
    return np.sqrt(np.concatenate(counts) / (3 * words.size))


def peer_pipeline(paths: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        grids, random = list(pool.map(describe, paths)), np.random.default_rng(0)
    sample = np.concatenate([random.permutation(grids[at].reshape(-1, 128))[: SAMPLE // len(train)] for at in train])
    kmeans = MiniBatchKMeans(WORDS, batch_size=4096, random_state=0).fit(sample)
    x = np.stack([pyramid_histogram(kmeans.predict(grid.reshape(-1, 128)).reshape(grid.shape[:2])) for grid in grids])
    return LinearSVC(random_state=0).fit(x[train], labels[train]).predict(x[test])


if __name__ == "__main__":
    files = load_files(sys.argv[1], load_content=False)
    peer_pipeline(files.filenames, files.target, np.arange(len(files.target)), np.arange(1))
