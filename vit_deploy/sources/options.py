"""What a user can say about a checkpoint."""

from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, field_validator

from vit_deploy.bundle.parity import OutputKind
from vit_deploy.bundle.preprocessing import Interpolation
from vit_deploy.bundle.schema import Record
from vit_deploy.model.config import Activation


class SourceOptions(Record):
    """docs/commands.md describes each option."""

    like: str | None = None
    heads: PositiveInt | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    crop: float | Literal["none"] | None = None
    interpolation: Interpolation | None = None
    activation: Activation | None = None
    norm_eps: PositiveFloat | None = None
    pooling: Literal["class", "mean"] | None = None
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    entry: str | None = None
    class_names: Path | None = None
    output_kind: OutputKind | None = None
    random_weights: bool = False

    def given(self, *names: str) -> dict[str, Any]:
        return self.model_dump(include=set(names), exclude_none=True)

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _numbers(cls, value: Any) -> Any:
        if isinstance(value, str):
            return value.replace(",", " ").split()
        return [value] if isinstance(value, int | float) else value

    @field_validator("mean", "std")
    @classmethod
    def _unit_scale(cls, value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if value is not None and not (value and all(abs(number) <= 1 for number in value)):
            raise ValueError("give values for pixels in 0..1 (divide by 255)")
        return value

    @field_validator("crop")
    @classmethod
    def _share(cls, value: float | str | None) -> float | str | None:
        if isinstance(value, float) and not 0.25 <= value <= 1:
            raise ValueError(
                "give a share from 0.25 to 1 (resize 256, crop 224 is 0.875), or 'none'"
            )
        return value

    @field_validator("image_size", mode="before")
    @classmethod
    def _sides(cls, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        sides = str(value).lower().replace("×", "x").replace(",", "x").split("x")
        return sides * 2 if len(sides) == 1 else sides
