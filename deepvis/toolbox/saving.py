"""Model files: safetensors with a JSON header, which unlike a pickle runs no code and survives a renamed class."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FilePath = str | os.PathLike[str]


def write_atomically(path: FilePath, content: bytes) -> None:
    """Replace the file at `path` with `content`, or else leave it as it was."""
    target = Path(path).resolve()  # write through a link, do not replace it
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device. Name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


FORMAT_VERSION = 3


class SavedModel(NamedTuple):
    """What a model file holds: the name of the model's class, JSON settings and named tensors."""

    kind: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    format_version: int = FORMAT_VERSION


class ModelFileError(ValueError):
    """A file is not a model that this release can open."""


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A model file cannot hold {value!r}: settings and labels must be numbers or text.")


def normalize_model(model: SavedModel) -> SavedModel:
    """`model` as `read_model` would return it: with JSON types, and contiguous tensors on the CPU."""
    settings = json.loads(json.dumps(model.settings, default=_to_json_value))
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.tensors.items()}
    return model._replace(settings=settings, tensors=tensors)


def compute_checksum(model: SavedModel) -> str:
    """The SHA-256 digest of a normalized `model`: its settings, and each tensor's name, dtype, shape and bytes."""
    tensors = sorted(model.tensors.items())
    layout = [(name, str(tensor.dtype), tensor.shape) for name, tensor in tensors]
    digest = hashlib.sha256(json.dumps([model.format_version, model.kind, model.settings, layout]).encode())
    for _, tensor in tensors:
        if tensor.numel():
            digest.update(tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_model(path: FilePath, model: SavedModel) -> None:
    """Save `model` as one safetensors file, whatever device its tensors are on."""
    model = normalize_model(model)
    header = {
        "format": model.format_version,
        "kind": model.kind,
        "settings": model.settings,
        "sha256": compute_checksum(model),
    }
    write_atomically(path, safetensors.torch.save(model.tensors, {"deepvis": json.dumps(header)}))


def read_model(path: FilePath) -> SavedModel:
    """Read a file from `write_model` onto the CPU, and verify its checksum. Formats 1 and 2 have none."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})["deepvis"])
            is_supported = header["format"] <= FORMAT_VERSION
            if is_supported:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                model = SavedModel(header["kind"], header["settings"], tensors, header["format"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is not a deepvis model, or it is damaged or cut short.") from error
    if not is_supported:
        raise ModelFileError(
            f"{path} has format {header['format']}, and this release reads up to {FORMAT_VERSION}. Upgrade deepvis."
        )
    if (model.format_version >= 3 or "sha256" in header) and header.get("sha256") != compute_checksum(model):
        raise ModelFileError(f"{path} is damaged: its contents do not match its checksum.")
    return model


def pop_prefixed(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the entries of `tensors` whose names start with `prefix`, and return them without it."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
