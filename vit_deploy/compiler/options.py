"""The options of an export, from keywords, the command line or a recipe."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import Field, NonNegativeInt, ValidationError, field_validator, model_validator

from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.schema import explain
from vit_deploy.errors import InputError
from vit_deploy.sources.options import SourceOptions
from vit_deploy.text_files import read_text

VariantName = Literal[
    "int8-fast",
    "int8",
    "fp32",
    "gpu-fp8-fast",
    "gpu-int8-fast",
    "gpu-fp16-fast",
    "gpu-fp8",
    "gpu-int8",
    "gpu-fp16",
]
"""For each device, the fastest first."""
Share = Annotated[float, Field(gt=0, lt=1)]


class ExportOptions(SourceOptions):
    images: Path | None = None
    labels: Path | None = None
    min_agreement: Share | None = None
    min_cosine: Share | None = None
    schedule: Schedule | None = None
    target: Annotated[list[Literal["cpu", "gpu"]], Field(min_length=1)] | None = None
    variants: Annotated[list[VariantName], Field(min_length=1)] | None = None
    input: Literal["uint8", "float"] = "uint8"
    max_batch: Annotated[int, Field(ge=1, le=1024)] = 32
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0

    @property
    def has_budget(self) -> bool:
        return self.min_agreement is not None or self.min_cosine is not None

    @field_validator("target", "variants", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("images", "labels", "class_names", mode="before")
    @classmethod
    def _not_empty(cls, value: Any) -> Any:
        if value == "":  # as a path, it would be the current folder
            raise ValueError("it is empty; give a path, or leave it out")
        return value

    @model_validator(mode="after")
    def _go_together(self) -> ExportOptions:
        if self.images is None and (self.has_budget or self.labels):
            raise ValueError("--min-agreement, --min-cosine and --labels need --images DIR")
        if self.min_agreement and self.min_cosine:
            raise ValueError("give --min-agreement or --min-cosine, not both")
        fast = [name.endswith("-fast") for name in self.variants or []]
        if (any(fast) or self.schedule) and not self.has_budget:
            raise ValueError("a -fast variant needs --images and a budget: --min-agreement 0.95")
        if self.has_budget and self.variants and not any(fast):
            raise ValueError("a budget is for -fast variants; add one to --variants")
        return self


def resolve(source: Any, given: dict[str, Any]) -> tuple[Any, ExportOptions]:
    """If `source` is a recipe, read it; what is given directly takes precedence."""
    where = "options"
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml":
        where = f"options or recipe {source}"
        given = _read_recipe(Path(source)) | given
        source = given.pop("source")
    try:
        return source, ExportOptions(**given)
    except ValidationError as error:
        raise InputError(f"Cannot use the {where}: {explain(error)}.") from error


def _read_recipe(path: Path) -> dict[str, Any]:
    try:
        recipe = {key.replace("-", "_"): v for key, v in tomli.loads(read_text(path)).items()}
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    if not isinstance(recipe.get("source"), str):
        raise InputError(f'{path} names no model. Add: source = "google/vit-base-patch16-224"')
    # Paths are relative to the recipe; a source that is no path there is a hub id.
    for key in ("source", "like", "images", "labels", "class_names"):
        if isinstance(recipe.get(key), str) and recipe[key]:
            beside = path.parent / Path(recipe[key]).expanduser()
            if key not in ("source", "like") or beside.exists():
                recipe[key] = str(beside)
    return recipe
