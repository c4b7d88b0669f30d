"""From a hub id, folder, file, preset or live module to a model with its preprocessing."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from vit_deploy.bundle.manifest import Manifest, Origin
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.bundle.preprocessing import Preprocessing
from vit_deploy.errors import InputError, SourceError
from vit_deploy.model import PRESETS, ViT
from vit_deploy.sources import live
from vit_deploy.sources.assemble import assemble, without_bias
from vit_deploy.sources.checkpoint import State, read_state, unwrap
from vit_deploy.sources.description import Description
from vit_deploy.sources.facts import from_configs, from_flags, settle
from vit_deploy.sources.families import huggingface, timm, torchvision, tutorial
from vit_deploy.sources.files import WEIGHT_FILES, Repository, exists
from vit_deploy.sources.geometry import fit_positions, preprocessing_for
from vit_deploy.sources.options import SourceOptions
from vit_deploy.text_files import read_text

SourceLike = str | os.PathLike[str] | nn.Module

_FAMILIES = (huggingface, timm, torchvision, tutorial)
_CONFIG_OPTIONS = ("heads", "activation", "norm_eps", "pooling", "image_size", "mean", "std")


@dataclass(frozen=True)
class Source:
    model: ViT
    preprocessing: Preprocessing
    origin: Origin
    output_kind: OutputKind
    labels: list[str] | None
    claims_imagenet: bool = False
    folder: Path | None = None
    """Where the source library can load this very model from, if it can."""

    def run(self, batch: NDArray[Any]) -> NDArray[Any]:
        return self.model(torch.from_numpy(batch)).numpy()


def load_source(
    source: SourceLike, options: SourceOptions | None = None, recorded: Description | None = None
) -> Source:
    """`recorded` fills in what neither the options nor the source itself say."""
    options, recorded = options or SourceOptions(), recorded or Description()
    if isinstance(source, ViT):
        if overruled := options.given(*_CONFIG_OPTIONS):
            raise InputError(f"Set {', '.join(overruled)} in the ViT's own config instead.")
        return _from_model(source, type(source).__name__, options)
    if isinstance(source, nn.Module):
        state, description = unwrap(source.state_dict()), live.describe(source).over(recorded)
        return _from_state(state, description, type(source).__name__, options)
    name = os.fspath(source)
    path = Path(name)
    local = exists(path)  # raises for one that is unreachable
    if name in PRESETS and not local:
        return _from_preset(name, options)
    if path.name in WEIGHT_FILES and path.is_file() and path.with_name("config.json").is_file():
        name = str(path.parent)
    elif path.is_file():
        return _from_state(read_state([path], options.entry), recorded, path.name, options)
    return _from_repository(Repository.open(name), options, recorded)


def load_again(source: SourceLike, manifest: Manifest) -> Source:
    """Import a source as the export of this bundle did."""
    recorded = Description(
        settings={name: manifest.model[name] for name in ("heads", "activation", "norm_eps")},
        picture=manifest.preprocessing.model_dump(),
    )
    return load_source(source, SourceOptions(**manifest.origin.options), recorded)


def _from_repository(
    repository: Repository, options: SourceOptions, recorded: Description
) -> Source:
    # First, so that no weights are fetched in vain.
    description = from_configs(repository).over(recorded)
    files = repository.weights()
    name = repository.hub_id or files[0].parent.resolve().name
    source = _from_state(read_state(files, options.entry), description, name, options)
    hub = {"hub_id": repository.hub_id, "revision": repository.revision}
    altered = options.given("like", "entry", "heads", "activation", "norm_eps", "pooling")
    origin = source.origin.model_copy(update=hub)
    return replace(source, origin=origin, folder=None if altered else files[0].parent)


def _from_state(state: State, own: Description, name: str, options: SourceOptions) -> Source:
    family = next((family for family in _FAMILIES if family.recognizes(state)), None)
    if family is None:
        raise SourceError(
            f"{name} is not a plain Vision Transformer of a known family; its tensors begin with "
            f"{', '.join(list(state)[:3])}. docs/models.md lists what is supported."
        )
    tensors, known = settle(family.adapt, state, own, name, options)
    if own.has_head:
        tensors.shape("head.weight")  # or it would quietly become an embedding model
    if known.unbiased:
        without_bias(tensors, "|".join(known.unbiased))
    size = fit_positions(tensors, known, options.image_size)
    picture = preprocessing_for(known.picture, size, tensors.shape("patch_embed.proj.weight")[1])
    settled = {"image_size": size, "mean": picture.mean, "std": picture.std}
    model = assemble(tensors, **(known.settings | settled))
    source = _finish(model, picture, known, Origin(name=name, family=family.NAME), options)
    return replace(source, claims_imagenet=own.claims_imagenet)


def _from_preset(name: str, options: SourceOptions) -> Source:
    if not options.random_weights:
        raise SourceError(
            f"'{name}' is a preset with no trained weights. Add --random-weights to size hardware "
            "with it, or give a checkpoint such as google/vit-base-patch16-224."
        )
    config = replace(PRESETS[name], **options.given(*_CONFIG_OPTIONS))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        source = _from_model(ViT(config), name, options)
    return replace(source, origin=source.origin.model_copy(update={"random_weights": True}))


def _from_model(model: ViT, name: str, options: SourceOptions) -> Source:
    config = model.config
    picture = {"crop": 1.0} | from_flags(options).picture | {"mean": config.mean, "std": config.std}
    preprocessing = preprocessing_for(picture, config.image_size, config.channels)
    origin = Origin(name=name, family="vit-deploy")
    return _finish(model.clone(), preprocessing, Description(), origin, options)


def _finish(
    model: ViT, picture: Preprocessing, known: Description, origin: Origin, options: SourceOptions
) -> Source:
    classes = model.config.classes
    by_shape: OutputKind = "classes" if classes > 1 else "regression"
    kind = (options.output_kind or known.output_kind or by_shape) if classes else "embedding"
    if kind == "classes" and classes == 1:
        raise InputError(
            "One output cannot be 'classes'. Use --output-kind multilabel or regression."
        )
    labels = None if kind == "embedding" else known.labels
    if options.class_names:
        labels = [
            line.strip() for line in read_text(options.class_names).splitlines() if line.strip()
        ]
    if labels is not None and len(labels) != classes:
        raise SourceError(
            f"{options.class_names or 'The config'} names {len(labels)} classes, but the model has "
            f"{classes}. Give --class-names a file with one line per class, in the head's order."
        )
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        # Resampled positions differ in their last bits from one processor to another.
        if tensor.numel() and name != "stem.positions":
            digest.update(tensor.numpy().data)
    origin = origin.model_copy(update={"weights_sha256": digest.hexdigest()})
    return Source(model, picture, origin, kind, labels)
