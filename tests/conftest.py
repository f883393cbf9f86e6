import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from sklearn.datasets import load_digits

from deepvis import BagOfWordsClassifier
from deepvis.toolbox.profiles import photograph

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="session")
def small_digits():
    """scikit-learn's 8 by 8 digits: values from 0 to 16, and labels."""
    return load_digits(return_X_y=True)


@pytest.fixture(scope="session")
def picture():
    """A grey uint8 photograph, 160 by 200."""
    return (255 * photograph("astronaut.png", 200)[:160]).byte().numpy()


@pytest.fixture(scope="session")
def textures():
    """Eight uint8 crops, of two sizes, from each of three textures; and their labels."""
    images, labels = [], []
    for name in ("brick", "grass", "gravel"):
        whole = (255 * photograph(f"{name}.png", 400)).byte().numpy()
        images += [whole[50 * n : 50 * n + 48, 100 : 148 + 16 * (n % 2)] for n in range(8)]
        labels += [name] * 8
    return images, np.array(labels)


@pytest.fixture(scope="session")
def classifier(textures):
    return BagOfWordsClassifier("fast", n_words=32, random_state=0).fit(*textures)


@pytest.fixture
def folder(tmp_path, textures):
    """The textures as PNG files, in one sub-folder per class."""
    for number, (image, label) in enumerate(zip(*textures, strict=True)):
        (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "images" / label / f"{number:02}.png")
    return tmp_path / "images"


@pytest.fixture
def model(classifier, tmp_path):
    """The path of `classifier`'s file."""
    classifier.save(tmp_path / "model")
    return tmp_path / "model"
