"""The file format of a saved model: an `.npz` of plain arrays, described in docs/data.md."""

import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._input.labels import plain
from .._input.memory import check_memory
from .._runtime.files import replacing

FORMAT, VERSION = "fastsoftmax.Model", 3
_ARRAYS = ("coef", "intercept", "history")
_SCALARS = {"converged": bool, "n_iter": int, "C": float, "l1_ratio": float, "fit_intercept": bool}
_NAMES = ("feature_names", "class_names")
_ZIP_END = struct.Struct("<4s6xH10x")  # a zip file's last record: its mark, and the entries' count


def write(path: str | os.PathLike[str], model: Mapping[str, Any]) -> None:
    entries: dict[str, Any] = {"format": FORMAT, "format_version": VERSION}
    entries |= {name: np.asarray(model[name], np.float64) for name in _ARRAYS}
    entries |= {name: kind(model[name]) for name, kind in _SCALARS.items()}
    entries["classes"] = _plain_labels(model["classes"])
    entries["gap"], entries["has_offset"] = float(model["gap"]), bool(model["has_offset"])
    entries |= {name: np.array(model[name], str) for name in _NAMES if model[name] is not None}
    if model["penalty_factor"] is not None:
        entries["penalty_factor"] = np.asarray(model["penalty_factor"], np.float64)
    if isinstance(weights := model["class_weight"], str):
        entries["class_weight"] = weights
    elif weights is not None:
        entries["class_weight"] = np.array(list(weights.values()), np.float64)
        entries["class_weight_labels"] = _plain_labels(np.fromiter(weights, object))
    _check_shapes(entries)
    target = Path(path).resolve()  # through a symbolic link, rather than over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    with replacing(target) as file:
        np.savez(file, **entries)


def _plain_labels(labels: Any) -> NDArray:
    array = np.asarray(labels)
    if array.dtype.kind == "T" or array.dtype.isbuiltin == 2:  # which the format cannot describe
        array = np.array(array.tolist(), object)
    if not (array := plain(array)).dtype.hasobject:
        return array
    raise TypeError(
        f"labels like {array[0]!r} cannot be saved without pickle: fit on labels that are all "
        "numbers of one 64-bit type, booleans, strings or datetimes without a time zone"
    )


def _check_shapes(entries: Mapping[str, Any]) -> None:
    n_classes, n_features = np.shape(entries["coef"])
    lengths = dict.fromkeys(["intercept", "classes", "class_names"], n_classes)
    lengths |= dict.fromkeys(["feature_names", "penalty_factor"], n_features)
    for name, length in lengths.items():
        if entries.get(name) is not None and np.shape(entries[name]) != (length,):
            raise ValueError(
                f"its arrays' shapes do not agree: coef has {(n_classes, n_features)}, "
                f"but {name} has {np.shape(entries[name])}"
            )


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of `Model`."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                _check_whole(archive.zip, file)
                arrays = _bounded_arrays(archive)
                if "format" not in arrays or arrays["format"].tolist() != FORMAT:
                    raise ValueError("it holds other arrays")
                version = int(arrays["format_version"])
                model = _arguments(arrays, version) if version <= VERSION else None
        # Damage makes zipfile, its decompressors and NumPy's parser raise errors of every type.
        except Exception as error:
            raise ValueError(
                f"{path} is not a fastsoftmax model, or is truncated or damaged: {error}"
            ) from error
    if model is None:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this release's "
            f"{VERSION}: upgrade fastsoftmax"
        )
    return model


def _check_whole(archive: Any, file: BinaryIO) -> None:
    """Left alone, NumPy stops reading short of a checksum, and zipfile overlooks lost entries."""
    check_memory(sum(entry.file_size for entry in archive.infolist()), "unpacking it")
    for entry in archive.infolist():
        with archive.open(entry) as member:
            while member.read(1 << 20):
                pass
    file.seek(-_ZIP_END.size - len(archive.comment), os.SEEK_END)
    if _ZIP_END.unpack(file.read(_ZIP_END.size)) != (b"PK\5\6", len(archive.infolist())):
        raise ValueError("its list of entries is incomplete")


def _bounded_arrays(archive: Any) -> dict[str, NDArray]:
    """An array that takes no bytes in the file may still have a huge shape."""
    arrays = dict(archive)
    for name, array in arrays.items():
        has_no_features = name == "coef" and array.shape[1:] == (0,)  # `intercept` bounds its rows
        if not (array.nbytes or has_no_features) and max(array.shape, default=0) > 1:
            raise ValueError(f"{name} has shape {array.shape}, but holds nothing")
    return arrays


def _arguments(archive: Mapping[str, NDArray], version: int) -> dict[str, Any]:
    model: dict[str, Any] = {name: archive[name].astype(np.float64) for name in _ARRAYS}
    model |= {name: kind(archive[name]) for name, kind in _SCALARS.items()}
    model["classes"], model["penalty_factor"] = archive["classes"], archive.get("penalty_factor")
    model["gap"] = float(archive["gap"]) if version >= 2 else math.nan
    model["has_offset"] = version >= 3 and bool(archive["has_offset"])
    for name in (*_NAMES, "class_weight"):
        model[name] = archive[name].tolist() if name in archive else None
    if isinstance(model["class_weight"], list):
        labels = archive["class_weight_labels"]
        keys = list(labels) if labels.dtype.kind in "mM" else labels.tolist()
        model["class_weight"] = dict(zip(keys, model["class_weight"], strict=True))
    _check_shapes(model)
    return model
