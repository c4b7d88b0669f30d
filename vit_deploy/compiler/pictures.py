"""Built-in pictures: photographs to gate on, and drawings to calibrate on."""

from importlib import resources

import cv2
import numpy as np

from vit_deploy.runtime.images import Pixels, read_rgb

# Samples of scikit-image that are in the public domain or CC0, so that bundles may carry them.
_PHOTOGRAPHS = (
    *("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg", "camera.png", "coins.png"),
    *(
        "hubble_deep_field.jpg",
        "retina.jpg",
        "ihc.png",
        "brick.png",
        "clock_motion.png",
        "grass.png",
    ),
)
_CLOSE_UPS = 4


def photograph_file(index: int) -> bytes:
    return (resources.files("skimage") / "data" / _PHOTOGRAPHS[index]).read_bytes()


def photographs() -> list[Pixels]:
    """The first two are a cat and a cup of coffee."""
    whole = [read_rgb(photograph_file(index)) for index in range(len(_PHOTOGRAPHS))]
    return whole + [_mirrored_close_up(picture) for picture in whole[:_CLOSE_UPS]]


def _mirrored_close_up(picture: Pixels) -> Pixels:
    height, width, _ = picture.shape
    return picture[: height * 3 // 4, width * 7 // 8 : width // 8 : -1]


def drawing(seed: int, side: int = 448) -> Pixels:
    """Overlapping ellipses of all sizes, with texture: a "dead leaves" picture.

    They have the edges and scale statistics of photographs, calibrate as well as photographs
    do, and leave the probes unseen.
    """
    random = np.random.default_rng(seed)
    ground = 0.4 * random.uniform(40, 215, 3) + 0.6 * random.uniform(40, 215)
    canvas = np.full((side, side, 3), ground, np.float32)
    small = random.uniform(250.0**-2, 6.0**-2, random.integers(30, 1500)) ** -0.5
    for radius in (*random.uniform(60, 300, 12), *small):
        colour = ground + random.normal(0, 55) + random.normal(0, 22, 3)
        axes = 2 * radius, 2 * radius * random.uniform(0.1, 1)
        box = random.uniform(0, side, 2).tolist(), axes, random.uniform(0, 180)
        cv2.ellipse(canvas, box, colour.tolist(), cv2.FILLED)
    for cells in (4, 16, 64, 224):
        noise = random.normal(size=(cells, cells, 1)) + random.normal(0, 0.3, (cells, cells, 3))
        canvas += cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC) * random.uniform(
            0, 16
        )
    return canvas.clip(0, 255).astype(np.uint8)
