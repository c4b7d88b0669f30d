"""Class names for timm's ImageNet models, whose configs carry none."""

from importlib import resources

from vit_deploy.bundle.parity import Floats

_CATS = range(281, 286)
_COFFEE = (504, 967, 968)  # coffee mug, espresso, cup


def imagenet_labels(probe_outputs: Floats) -> list[str] | None:
    """The names, if the model numbers a cat and a coffee as ImageNet does.

    A config's word is not enough: a model fine-tuned to 1,000 other classes keeps its tag.
    """
    cat, coffee = probe_outputs[:2].argmax(axis=1)
    if probe_outputs.shape[1] != 1000 or cat not in _CATS or coffee not in _COFFEE:
        return None
    names = resources.files("vit_deploy.compiler") / "imagenet_classes.txt"
    return names.read_text(encoding="utf-8").splitlines()
