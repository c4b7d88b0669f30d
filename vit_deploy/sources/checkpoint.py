"""Read the tensors of a checkpoint file without running any code from it."""

import argparse
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from vit_deploy import progress
from vit_deploy.errors import SourceError

State = dict[str, Tensor]

_USUAL_ENTRIES = ("state_dict", "model", "model_state_dict", "model_state")
_WRAPPERS = re.compile(r"^((module|model|_orig_mod)\.)+|(?<=\.)_orig_mod\.")


class _Ignored:
    """Stands in for the paths and numbers that training scripts save beside the weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_IGNORED_TYPES = [
    *(f"pathlib{home}.{kind}Path" for home in ("", "._local") for kind in ("Posix", "Windows")),
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    "numpy.dtype",
    "numpy.ndarray",
]
_DICT_TYPES = [
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
]


def read_state(paths: list[Path], entry: str | None = None) -> State:
    """The model's tensors from one file or from its shards."""
    state: State = {}
    for path in paths:
        state |= _choose(dict(_entries(_load(path), "")), entry, path)
    return unwrap(state)


def unwrap(state: Mapping[str, Tensor]) -> State:
    """Remove the prefixes that DataParallel, torch.compile and training wrappers add."""
    plain = {_WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
    if len(plain) < len(state):
        raise SourceError(
            "The checkpoint holds two models under different prefixes. Save only one."
        )
    first_parts = {name.partition(".")[:2] for name in plain}
    if len(plain) > 1 and len(first_parts) == 1:  # any other wrapper, such as `net.`
        return unwrap({name.partition(".")[2]: tensor for name, tensor in plain.items()})
    return plain


def _load(path: Path) -> Any:
    allowed: list[Any] = [argparse.Namespace]
    allowed += [(_Ignored, name) for name in _IGNORED_TYPES]
    allowed += [(OrderedDict, name) for name in _DICT_TYPES]
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format has its own errors for a damaged file
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise SourceError(
                f"{path} needs the Python object {code[1]}, and loading that could run code. "
                "Save only the weights: torch.save(model.state_dict(), path)."
            ) from error
        raise SourceError(
            f"{path} is not a readable checkpoint; it may be cut short or a Git LFS pointer. "
            "Copy it again, or save it with torch.save(model.state_dict(), path)."
        ) from error


def _entries(value: Any, name: str) -> Iterator[tuple[str, State]]:
    """Every nested dict that looks like a model's state, by its dotted path."""
    if not isinstance(value, Mapping):
        return
    tensors = {k: v for k, v in value.items() if isinstance(v, Tensor) and isinstance(k, str)}
    if any(key.endswith(".weight") for key in tensors):
        tensors.pop("n_averaged", None)  # the step count of torch's AveragedModel
        averaged = {k: tensors.pop(k) for k in list(tensors) if _is_average(k.partition(".")[0])}
        if tensors:
            yield name, tensors
        if averaged:
            yield f"{name}.ema".lstrip("."), averaged
    for key, child in value.items():
        yield from _entries(child, f"{name}.{key}".lstrip("."))


def _is_average(name: str) -> bool:
    return "ema" in re.split(r"[._]", name.lower())


def _choose(entries: dict[str, State], wanted: str | None, path: Path) -> State:
    listing = ", ".join(name or "the top level" for name in entries)
    if not entries:
        raise SourceError(
            f"{path} holds no model weights. Save model.state_dict() and export that."
        )
    if wanted is not None and wanted not in entries:
        raise SourceError(f"{path} has no entry '{wanted}'. Its weights are in: {listing}.")
    usual = [name for name in entries if name in ("", *_USUAL_ENTRIES)] or list(entries)
    if wanted is None and len(usual) > 1:
        raise SourceError(f"{path} holds several models: {listing}. Choose one with --entry.")
    taken = usual[0] if wanted is None else wanted
    if taken or len(entries) > 1:
        others = f" (it holds {listing}; --entry chooses)" if len(entries) > 1 else ""
        progress.say(f"Took the weights in '{taken or 'the top level'}' of {path.name}{others}.")
    return entries[taken]
