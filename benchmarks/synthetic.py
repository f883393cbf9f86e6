"""Data that need no download."""

import numpy as np


def blotches(count: int, width: int = 784, n_classes: int = 10, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows (count, width) from 0 to 1, mostly zero as pixels of digits are, and their classes (count,)."""
    random, labels = np.random.default_rng(seed), np.arange(count) % n_classes
    patterns = np.random.default_rng(0).random((n_classes, width), np.float32) < 0.3
    return patterns[labels] * (random.random((count, width), np.float32) * 3 - 1).clip(0, 1), labels


def stripes(
    count: int, height: int, width: int, n_classes: int = 3, seed: int = 0
) -> tuple[list[np.ndarray], np.ndarray]:
    """Noisy uint8 colour images (height, width, 3) of stripes, whose angle is their class, and the classes."""
    random, labels = np.random.default_rng(seed), np.arange(count) % n_classes
    down, across = np.ogrid[:height, :width]

    def image(angle: float) -> np.ndarray:
        phase = (down * np.cos(angle) + across * np.sin(angle)) * random.uniform(0.3, 0.8)
        wave = 90 + 40 * np.sin(phase.astype(np.float32))
        return wave.astype(np.uint8)[..., None] + random.integers(60, size=(height, width, 3), dtype=np.uint8)

    return [image(np.pi / 2 * label / n_classes) for label in labels], labels
