"""Upgrade the contents of an older model file to the current format. No migration changes a model's outputs."""

from collections.abc import Callable

import torch

from ..toolbox.saving import FORMAT_VERSION, SavedModel


def _migrate_format_1(model: SavedModel) -> None:
    """An image classifier had one channel, and no calibration or class weights."""
    if model.kind != "BagOfWordsClassifier":
        return
    state = model.settings["state"]
    recipe = state["recipe"]
    channel = {
        "extractor": recipe["extractor"],
        "words": {"n_words": recipe["n_words"], "n_axes": recipe["n_axes"], "updates": recipe["n_updates"]},
        "upper": None,
        "tuning": None,
        "colour": False,
        **{name: recipe[name] for name in ("n_descriptors", "levels", "coarse_emphasis")},
    }
    state.update(recipe={"channels": [channel]}, sharpness=None)
    model.settings["params"]["class_weight"] = None
    for name in list(model.tensors):
        model.tensors[name.replace("bag.", "bag.bags.0.")] = model.tensors.pop(name)
    model.tensors["bag.gains"] = torch.ones(len(recipe["levels"]), dtype=torch.float32)


def _migrate_format_2(model: SavedModel) -> None:
    """A scaling had no bounds, and an encoder had one seed for training and sampling."""
    if "offset" in model.tensors:
        upper = torch.full_like(model.tensors["offset"], torch.inf, dtype=torch.float32)
        model.tensors.update(lower=-upper, upper=upper)
    if model.kind == "RBMEncoder":
        state = model.settings["state"]
        typical_row_count = 2000 * model.settings["params"]["batch_size"]  # for the files that lack the count
        state.update(gibbs_call_count=0, n_rows_seen=state.pop("rows seen", typical_row_count))


MIGRATIONS: dict[int, Callable[[SavedModel], None]] = {1: _migrate_format_1, 2: _migrate_format_2}


def migrate_model(model: SavedModel) -> SavedModel:
    """Apply every migration from the format of `model` onward. Its settings and tensors are changed in place."""
    for version in range(model.format_version, FORMAT_VERSION):
        MIGRATIONS[version](model)
    return model._replace(format_version=FORMAT_VERSION)
