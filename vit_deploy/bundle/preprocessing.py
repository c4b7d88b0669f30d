"""How a picture becomes the model's input, as data."""

from typing import Literal

from vit_deploy.bundle.schema import Record

Interpolation = Literal["bilinear", "bicubic"]


class Preprocessing(Record):
    resize: tuple[int, int]
    """Height and width; with `keep_aspect`, the smallest box that the picture must cover."""
    keep_aspect: bool = False
    size: tuple[int, int]
    """Height and width of the centre crop, which is the model's input."""
    rounding: Literal["floor", "torchvision"] = "floor"
    """Libraries differ by a pixel in where the crop starts."""
    interpolation: Interpolation = "bilinear"
    channels: int = 3
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def describe(self) -> str:
        (height, width), (crop_height, crop_width) = self.resize, self.size
        steps = ["grey"] if self.channels == 1 else []
        target = f"cover {height}×{width}" if self.keep_aspect else f"{height}×{width}"
        steps.append(f"{self.interpolation} resize to {target}")
        cropped = self.keep_aspect or self.resize != self.size
        steps.append(f"centre crop {crop_height}×{crop_width}" if cropped else "no crop")
        for name, values in (("mean", self.mean), ("std", self.std)):
            steps.append(f"{name} {' '.join(f'{value:.4g}' for value in values)}")
        return ", ".join(steps)
