import numpy as np
import pytest

from deepvis.coding.channels import Channel
from deepvis.experiments import code_trials, codes
from deepvis.toolbox.profiles import current_profile

QUICK = current_profile("quick")


def named(experiment, row):
    return next(trial for trial in experiment.trials(QUICK) if trial["row"] == row)


@pytest.mark.parametrize(
    ("experiment", "row"),
    [
        (codes.TABLE_5_2, "Hard, as published"),
        (codes.TABLE_5_2, "LLC"),
        (codes.TABLE_5_2, "VLAD"),
        (codes.TABLE_5_2, "RBM, Lee's penalty"),
        (codes.PILOTS, "Fisher vector 0"),
        (codes.CALTECH_256, "Two layers, lower borrowed"),
        (codes.BEYOND, "… mirrored"),
    ],
)
def test_each_kind_of_trial_beats_chance(experiment, row, tmp_path):
    assert np.mean(experiment.run(QUICK, named(experiment, row), tmp_path)["accuracies"]) > 20


def test_only_a_splits_training_images_teach_the_words(tmp_path, monkeypatch):
    taught, settings = [], named(codes.TABLE_5_2, "One layer, SIFT, fine-tuned")
    monkeypatch.setattr(Channel, "teach", lambda self, bag, images, classes: taught.append(set(map(id, images))))
    code_trials.run_codes(QUICK, settings, tmp_path)
    data = code_trials.collection(QUICK, settings["data"], "test")
    assert taught == [{id(data.greys[at]) for at in train} for train, _ in data.splits(15, 3)]


def test_a_stage_is_reused_only_for_the_same_settings_and_code(tmp_path, monkeypatch):
    def ask(settings, value):
        return code_trials.stage(tmp_path, settings, lambda: value)

    assert [ask({"a": 1}, 1), ask({"a": 1}, 2), ask({"a": 2}, 3)] == [1, 1, 3]
    monkeypatch.setattr("deepvis.experiments.runner.code_version", lambda: "edited")
    assert ask({"a": 1}, 4) == 4
