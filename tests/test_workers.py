"""Images and trials give the same results on joblib's workers as at home."""

import os
from dataclasses import replace

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone

from deepvis import PartialResultError
from deepvis.experiments.codes import FIGURE_5_16
from deepvis.experiments.runner import run_experiment
from deepvis.toolbox.profiles import current_profile
from deepvis.toolbox.streaming import encode_images


@pytest.fixture(scope="module", params=["loky", "multiprocessing", pytest.param("dask", marks=pytest.mark.release)])
def workers(request):
    """Two other processes on this machine."""
    if request.param != "dask":
        yield lambda: joblib.parallel_config(request.param, n_jobs=2)
        joblib.externals.loky.get_reusable_executor().shutdown()
        return
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        yield lambda: joblib.parallel_config("dask")


def test_images_are_encoded_elsewhere(workers):
    with workers():
        rows, _ = encode_images(lambda batch: torch.full((len(batch), 1), os.getpid()), [np.eye(4)] * 500, 300)
    assert len(rows) == 500
    assert os.getpid() not in rows


def test_a_classifier_gives_the_same_margins_and_failures(workers, classifier, textures, tmp_path):
    images = textures[0] * 21
    expected = classifier.decision_function(images)
    with workers(), pytest.raises(PartialResultError) as caught:
        classifier.decision_function([*images, tmp_path / "missing.png"])
    assert list(caught.value.failures) == [len(images)]
    np.testing.assert_array_equal(caught.value.partial, expected)


def test_fit_gives_the_same_model_on_workers(workers, classifier, textures):
    images, labels = textures[0] * 11, np.tile(textures[1], 11)
    model = clone(classifier).set_params(n_words=8)
    expected = model.fit(images, labels).svm_.weight
    with workers():
        assert torch.equal(model.fit(images, labels).svm_.weight, expected)


def test_trials_give_the_same_scores(workers, tmp_path):
    experiment = replace(FIGURE_5_16, trials=lambda profile: FIGURE_5_16.trials(profile)[:2])
    at_home = run_experiment(experiment, current_profile("quick"), tmp_path / "home")
    with workers():
        away = run_experiment(experiment, current_profile("quick"), tmp_path / "away")
    assert [each["scores"] for each in away["trials"]] == [each["scores"] for each in at_home["trials"]]
