"""The file format of a saved model: an `.npz` of plain arrays, described in docs/training.md."""

import datetime
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime.files import replacing

FORMAT, VERSION = "fastsoftmax.Model", 1
_ARRAYS = ("coef", "intercept", "history")
_SCALARS = {"converged": bool, "n_iter": int, "C": float, "l1_ratio": float, "fit_intercept": bool}


def write(path: str | os.PathLike[str], model: Mapping[str, Any]) -> None:
    entries: dict[str, Any] = {"format": FORMAT, "format_version": VERSION}
    entries |= {name: np.asarray(model[name], np.float64) for name in _ARRAYS}
    entries |= {name: kind(model[name]) for name, kind in _SCALARS.items()}
    entries["classes"] = _plain_labels(model["classes"])
    if model["feature_names"] is not None:
        entries["feature_names"] = np.array(model["feature_names"], str)
    if isinstance(weights := model["class_weight"], str):
        entries["class_weight"] = weights
    elif weights is not None:
        entries["class_weight"] = np.array(list(weights.values()), np.float64)
        entries["class_weight_labels"] = _plain_labels(list(weights))
    target = Path(path).resolve()  # through a symbolic link, rather than over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    with replacing(target) as file:
        np.savez(file, **entries)


def _plain_labels(labels: Any) -> NDArray:
    array = np.asarray(labels)
    if array.dtype.kind != "O":
        return array
    if all(
        isinstance(label, datetime.date) and getattr(label, "tzinfo", None) is None
        for label in array
    ):
        return np.array([np.datetime64(label) for label in array])
    raise TypeError(
        f"labels like {array[0]!r} cannot be saved without pickle: fit on numbers, booleans, "
        "strings or datetimes without a time zone"
    )


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of `Model`."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if "format" not in archive or archive["format"].tolist() != FORMAT:
                    raise ValueError("it holds other arrays")
                version = int(archive["format_version"])
                model = _version_1(archive) if version <= VERSION else None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            KeyError,
            ValueError,
            TypeError,
            RuntimeError,
        ) as error:
            raise ValueError(
                f"{path} is not a fastsoftmax model, or is truncated or damaged: {error}"
            ) from error
    if model is None:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this release's "
            f"{VERSION}: upgrade fastsoftmax"
        )
    return model


def _version_1(archive: Any) -> dict[str, Any]:
    model: dict[str, Any] = {name: archive[name].astype(np.float64) for name in _ARRAYS}
    model |= {name: kind(archive[name]) for name, kind in _SCALARS.items()}
    model["classes"] = archive["classes"]
    for name in ("feature_names", "class_weight"):
        model[name] = archive[name].tolist() if name in archive else None
    if isinstance(model["class_weight"], list):
        labels = archive["class_weight_labels"]
        keys = list(labels) if labels.dtype.kind in "mM" else labels.tolist()
        model["class_weight"] = dict(zip(keys, model["class_weight"], strict=True))
    n_classes, n_features = model["coef"].shape
    names = model["feature_names"]
    if not model["intercept"].shape == model["classes"].shape == (n_classes,) or (
        names is not None and len(names) != n_features
    ):
        raise ValueError("its arrays' shapes do not agree")
    return model
