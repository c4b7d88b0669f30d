"""Settle what the tensors cannot tell: from flags, then configs, then the family. Never a guess."""

from collections.abc import Callable
from dataclasses import replace

from vit_deploy.errors import SourceError
from vit_deploy.sources.checkpoint import State
from vit_deploy.sources.description import Description
from vit_deploy.sources.families import huggingface_config, timm_config
from vit_deploy.sources.files import Repository
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.tensors import Tensors

Adapt = Callable[[State, Description], tuple[Tensors, Description]]
_NEVER_GUESSED = ("heads", "activation", "mean", "std", "crop")


def settle(
    adapt: Adapt, state: State, own: Description, name: str, options: SourceOptions
) -> tuple[Tensors, Description]:
    like_pooling = None
    if options.like:
        like = from_configs(Repository.open(options.like))
        like_pooling = like.settings.pop("pooling", None)
        like = replace(like, labels=None, output_kind=None, unbiased=own.unbiased or like.unbiased)
        own = replace(own.over(like), picture=like.picture)
    known = from_flags(options).over(own)
    tensors, defaults = adapt(state, known)
    known = known.over(defaults)

    told = {*known.settings, *known.picture, *(["crop"] if "resize" in known.picture else [])}
    if missing := [f"--{key}" for key in _NEVER_GUESSED if key not in told]:
        raise SourceError(
            f"{name} does not say everything about the model, and a guess could be quietly wrong. "
            f"Give {', '.join(missing)} as in training, or --like HUB_ID for the model that it was "
            "fine-tuned from."
        )
    if like_pooling not in (None, known.settings["pooling"]) and not options.pooling:
        raise SourceError(
            f"{options.like} has {like_pooling} pooling, but {name} looks like "
            f"{known.settings['pooling']} pooling. Say which it is with --pooling."
        )
    return tensors, known


def from_configs(repository: Repository) -> Description:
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


def from_flags(options: SourceOptions) -> Description:
    flags = Description(
        settings=options.given("heads", "activation", "norm_eps", "pooling"),
        picture=options.given("mean", "std", "interpolation"),
    )
    if options.crop is not None:
        whole = options.crop == "none"
        flags.picture |= {"crop": 1.0 if whole else options.crop, "keep_aspect": not whole}
    return flags
