"""From a hub id, folder, file, preset or live module to a model with its preprocessing."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import torch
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
from vit_deploy.sources.families import (
    huggingface,
    huggingface_config,
    timm,
    timm_config,
    torchvision,
    tutorial,
)
from vit_deploy.sources.files import WEIGHT_FILES, Repository
from vit_deploy.sources.geometry import fit_positions, preprocessing_for
from vit_deploy.sources.options import SourceOptions
from vit_deploy.text_files import read_text

SourceLike = str | os.PathLike[str] | nn.Module

_FAMILIES = (huggingface, timm, torchvision, tutorial)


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


def load_source(
    source: SourceLike, options: SourceOptions | None = None, recorded: Description | None = None
) -> Source:
    """`recorded` fills in what neither the options nor the source itself say."""
    options, recorded = options or SourceOptions(), recorded or Description()
    if isinstance(source, ViT):
        return _from_model(source, type(source).__name__, options)
    if isinstance(source, nn.Module):
        state, description = unwrap(source.state_dict()), live.describe(source).over(recorded)
        return _from_state(state, description, type(source).__name__, options)
    name = os.fspath(source)
    path = Path(name)
    if name in PRESETS and not path.exists():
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
    description = _describe(repository).over(
        recorded
    )  # first, so that no weights are fetched in vain
    files = repository.weights()
    name = repository.hub_id or files[0].parent.resolve().name
    source = _from_state(read_state(files, options.entry), description, name, options)
    hub = {"hub_id": repository.hub_id, "revision": repository.revision}
    altered = any(
        (options.like, options.heads, options.activation, options.norm_eps, options.pooling)
    )
    return replace(
        source,
        origin=source.origin.model_copy(update=hub),
        folder=None if altered or options.entry else files[0].parent,
    )


def _describe(repository: Repository) -> Description:
    config = repository.json("config.json")
    if config is None:
        raise SourceError(
            f"{repository} has no config.json. Give a folder that save_pretrained or timm wrote, "
            "or the checkpoint file itself."
        )
    try:
        if "architecture" in config:
            return timm_config.describe(config)
        huggingface_config.model_type(config)
        processor = repository.json("preprocessor_config.json")
        if processor is None:  # transformers 5 nests it for models that also take text
            processor = (repository.json("processor_config.json") or {}).get("image_processor")
        return huggingface_config.describe(config, processor)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise SourceError(
            f"The config files of {repository} are malformed ({error!r}). Save the model again."
        ) from error


def _from_state(state: State, own: Description, name: str, options: SourceOptions) -> Source:
    family = next((family for family in _FAMILIES if family.recognizes(state)), None)
    if family is None:
        raise SourceError(
            f"{name} is not a plain Vision Transformer of a known family; its tensors begin with "
            f"{', '.join(list(state)[:3])}. docs/models.md lists what is supported."
        )
    like_pooling = None
    if options.like:
        like = _describe(Repository.open(options.like))
        like_pooling = like.settings.pop("pooling", None)
        like = replace(like, labels=None, output_kind=None, unbiased=own.unbiased or like.unbiased)
        own = replace(own.over(like), picture=like.picture)
    known = _from_flags(options).over(own)
    tensors, defaults = family.adapt(state, known)
    known = known.over(defaults)
    _refuse_guessing(known, name)
    if like_pooling not in (None, known.settings["pooling"]) and not options.pooling:
        raise SourceError(
            f"{options.like} has {like_pooling} pooling, but {name} looks like "
            f"{known.settings['pooling']} pooling. Say which it is with --pooling."
        )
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


def _from_flags(options: SourceOptions) -> Description:
    def given(*names: str) -> dict[str, object]:
        return options.model_dump(include=set(names), exclude_none=True)

    flags = Description(
        given("heads", "activation", "norm_eps", "pooling"), given("mean", "std", "interpolation")
    )
    if options.crop is not None:
        whole = options.crop == "none"
        flags.picture |= {"crop": 1.0 if whole else options.crop, "keep_aspect": not whole}
    return flags


def _refuse_guessing(known: Description, name: str) -> None:
    told = {*known.settings, *known.picture, *(["crop"] if "resize" in known.picture else [])}
    missing = [
        f"--{key}" for key in ("heads", "activation", "mean", "std", "crop") if key not in told
    ]
    if missing:
        raise SourceError(
            f"{name} does not say everything about the model, and a guess could be quietly wrong. "
            f"Give {', '.join(missing)} as in training, or --like HUB_ID for the model that it was "
            "fine-tuned from."
        )


def _from_preset(name: str, options: SourceOptions) -> Source:
    if not options.random_weights:
        raise SourceError(
            f"'{name}' is a preset with no trained weights. Add --random-weights to size hardware "
            "with it, or give a checkpoint such as google/vit-base-patch16-224."
        )
    changes = {"heads", "activation", "norm_eps", "pooling", "image_size", "mean", "std"}
    config = replace(PRESETS[name], **options.model_dump(include=changes, exclude_none=True))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        source = _from_model(ViT(config), name, options)
    return replace(source, origin=source.origin.model_copy(update={"random_weights": True}))


def _from_model(model: ViT, name: str, options: SourceOptions) -> Source:
    config = model.config
    picture = (
        {"crop": 1.0} | _from_flags(options).picture | {"mean": config.mean, "std": config.std}
    )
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
    for tensor in model.state_dict().values():
        digest.update(tensor.numpy().data if tensor.numel() else b"")
    origin = origin.model_copy(update={"weights_sha256": digest.hexdigest()})
    return Source(model, picture, origin, kind, labels)
