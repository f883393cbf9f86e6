import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from typer.testing import CliRunner

from deepvis import BagOfWordsClassifier, assess, load
from deepvis.cli import app
from deepvis.estimators.assessment import Assessment

SMALL = ("--preset", "fast", "--words", 16)


def deepvis(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_fitted_model_is_scored_as_scikit_learn_scores_it(classifier, textures):
    images, labels = textures[0], np.roll(textures[1], 3)
    result, predicted = (
        assess(classifier, ["gone.png", *images], ["brick", *labels], mistakes=4),
        classifier.predict(images),
    )
    np.testing.assert_array_equal(result.confusion, confusion_matrix(labels, predicted))
    assert result.accuracy == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert list(result.failures) == [0]
    margins = np.where(predicted != labels, classifier.decision_function(images).max(1), -np.inf)
    assert [mistake.name for mistake in result.mistakes] == [f"Image {at + 1}" for at in np.argsort(-margins)[:4]]


def test_no_model_sees_a_copy_of_its_test_images(classifier, textures, monkeypatch):
    seen, tested = [], []
    fit, classify = BagOfWordsClassifier.fit, BagOfWordsClassifier.classify

    def pixels(images):
        return [image.numpy().tobytes() for image in images]

    monkeypatch.setattr(BagOfWordsClassifier, "fit", lambda self, X, y: seen.append(pixels(X)) or fit(self, X, y))
    monkeypatch.setattr(BagOfWordsClassifier, "classify", lambda self, X: tested.append(pixels(X)) or classify(self, X))
    result = assess(classifier, textures[0] + textures[0][::2], [*textures[1], *textures[1][::2]], cv=3)
    assert [set(train) & set(test) for train, test in zip(seen, tested, strict=True)] == [set()] * 3
    assert (result.confusion.sum(), result.distinct.tolist()) == (36, [8, 8, 8])


@pytest.mark.parametrize(("counts", "chances"), [((100, 100, 100), (0.9, 0.8, 0.7)), ((390, 10), (0.97, 0.7))])
def test_the_interval_covers_the_truth(counts, chances):
    random, counts, covered = np.random.default_rng(0), np.array(counts), []
    for right in random.binomial(counts, chances, (500, len(counts))):
        confusion = np.diag(right) + np.roll(np.diag(counts - right), 1, axis=1)
        low, high = Assessment(np.arange(len(counts)), confusion, counts, 5, [], {}, []).interval
        covered.append(low <= np.mean(chances) <= high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_cross_validation_and_its_report_from_the_command_line(folder, tmp_path):
    odd = (folder / "brick").rename(folder / '<script>"é')
    (odd / "00.png").rename(folder / "grass" / "<iframe src=x>.png")
    Image.open(odd / "01.png").save(odd / "copy.bmp")
    (odd / "<embed>.jpg").touch()
    shutil.copy(folder / "gravel" / "16.png", folder / "grass" / "twin.png")
    result = deepvis("evaluate", folder, "--cv", 3, *SMALL, "--report", tmp_path / "report.html")
    assert result.exit_code == 3
    assert "(25 different images)" in result.stdout  # one of them under two labels
    assert re.search(r"two classes: .*twin.png and .*16.png", result.stderr)
    assert sum(int(cell) for line in result.stdout.splitlines()[2:5] for cell in line.split()[:3] if cell != ".") == 26
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "iframe", "embed"}
    assert all(name in page.text for name in ('<script>"é', "<iframe src=x>.png", "<embed>.jpg"))
    assert {source[:23] for source in page.sources} == {"data:image/jpeg;base64,"}


def test_a_report_replaces_a_report_and_nothing_else(classifier, folder, tmp_path):
    classifier.save(model := tmp_path / "model")
    for _ in range(2):
        assert deepvis("evaluate", model, folder, "--report", tmp_path / "report.html").exit_code == 0
    before = model.read_bytes()
    assert deepvis("evaluate", model, folder, "--report", model).exit_code == 1
    assert model.read_bytes() == before


def test_a_model_with_number_labels_is_scored_on_numbered_folders(classifier, textures, folder, tmp_path):
    BagOfWordsClassifier(**classifier.get_params()).fit(textures[0], np.repeat([2, 10, 1], 8)).save(tmp_path / "model")
    for name, number in {"brick": "2", "grass": "10", "gravel": "1"}.items():
        (folder / name).rename(folder / number)
    assert deepvis("evaluate", tmp_path / "model", folder).stdout.endswith("accuracy: 100.0%\n")


def test_wrong_usage_and_too_few_images(folder):
    for arguments in ([folder], [folder, folder, "--cv", 3], ["model", folder, "--no-pyramid"], [folder, "--cv", 1]):
        assert deepvis("evaluate", *arguments).exit_code == 2
    assert "99 folds" in deepvis("evaluate", folder, "--cv", 99).stderr
    (folder / "lone").mkdir()
    for name in ("a.png", "b.png"):
        shutil.copy(folder / "brick" / "00.png", folder / "lone" / name)
    assert "['lone']" in deepvis("evaluate", folder, "--cv", 3).stderr


def test_the_options_of_fit_reach_the_model(folder, tmp_path):
    options = ("--size", 40, "--rotations", 2, "--no-pyramid", "--no-colour", "--balance", "--seed", 3)
    assert deepvis("fit", folder, "-o", tmp_path / "model", *SMALL, *options).exit_code == 0
    expected = {
        "image_size": 40,
        "rotations": 2,
        "pyramid": False,
        "colour": False,
        "class_weight": "balanced",
        "random_state": 3,
    }
    assert load(tmp_path / "model").get_params().items() >= expected.items()
