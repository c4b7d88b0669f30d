"""Name the first block and layer at which a graph diverges."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.reader import Bundle
from vit_deploy.graph import precision_of
from vit_deploy.measure.checks import Fault
from vit_deploy.measure.faults.matching import Match, block_errors, match
from vit_deploy.measure.faults.taps import graph_taps, model_taps
from vit_deploy.measure.faults.trace import Tracer, Values, node_name

if TYPE_CHECKING:
    from vit_deploy.model import ViT

# A layer stands out if its error is above the rounding of the graph's precision, and this many
# times that of every layer in the block's length before it.
_ROUNDING = {"fp32": 2e-5, "gpu-fp16": 0.01, "int8": 0.15}
_JUMP = 2.5
_LAYERS_IN_A_BLOCK = 12
_NO_REFERENCE = "Nothing sound is left to compare it with. To find the layer, add --against SOURCE."


def locate_in_bundle(
    bundle: Bundle,
    variant: Variant,
    reference: ViT | Variant | None,
    images: Sequence[NDArray[Any]],
) -> Fault:
    """`reference` is the source, or a variant that passed."""
    merges = variant.schedule is not None
    if merges and not bundle.manifest.model["prefix_tokens"]:
        return Fault(description="It merges every token, so none can be followed through it.")
    if reference is None:
        return Fault(description=_NO_REFERENCE)
    if not isinstance(reference, Variant):
        from vit_deploy.model.rewrite import rewrite

        tracer = Tracer(bundle.graph(variant))
        return locate(tracer.one, precision_of(tracer.graph), rewrite(reference), images, merges)
    # Only fp32 names its layers. If it is the faulty one, the two graphs part at the same place.
    exact, other = sorted((reference, variant), key=lambda each: each.name != "fp32")
    if exact.name != "fp32":
        return Fault(description=_NO_REFERENCE)
    fp32, tracer = Tracer(bundle.graph(exact)), Tracer(bundle.graph(other))
    post_norm = bundle.manifest.model["norm"] == "post"
    for image in images:
        own, others = fp32.one(image), tracer.one(image)
        taps = graph_taps(fp32.graph, own, post_norm)
        matches = match(taps, others, first_token=merges)
        if variant is exact:
            matches = [
                m._replace(value=o.value) for m, o in zip(matches, match(taps, own), strict=True)
            ]
        fault = _fault(matches, own if variant is exact else others, precision_of(tracer.graph))
        if fault.layer:
            break
    return fault


def locate(
    trace: Callable[[NDArray[Any]], Values],
    precision: str,
    model: ViT,
    images: Sequence[NDArray[Any]],
    merges: bool = False,
) -> Fault:
    """The first of `images` has colour; the next is tried if that one shows nothing."""
    from vit_deploy.measure.faults.inputs import explain_stem

    for image in images:
        values = trace(image)
        fault = _fault(match(model_taps(model, image), values, merges), values, precision)
        if fault.layer == "stem" and (cause := explain_stem(model, image, values)):
            return fault.model_copy(update={"layer": "input", "description": cause})
        if fault.layer:
            break
    return fault


def _fault(matches: list[Match], values: Values, precision: str) -> Fault:
    errors, first = block_errors(matches), _first_to_stand_out(matches, _ROUNDING[precision])
    if first is None:
        steepest = int(np.diff([0, *errors]).argmax())
        text = f"No layer stands out: the error builds up, most of all in block {steepest}."
        return Fault(description=text, block_errors=errors)
    block = first.tap.block
    nan = next((value for value, array in values.items() if np.isnan(array).any()), None)
    if nan is not None or np.isnan(first.error):
        cause = f"NaN, from the {node_name(nan)} on" if nan is not None else "NaN"
        sound = 0 if first.tap.layer == "stem" else len(errors) if block is None else block
        errors[sound:] = [np.nan] * len(errors[sound:])  # the nearest tensors are earlier ones
    elif first.is_quantized_residual:
        cause = "the residual stream is quantized there; quantize only the inputs of linear layers"
    else:
        cause = f"relative error {first.error:.2g}"
    description = f"It first diverges at {first.tap.place}: {cause}."
    return Fault(description=description, block=block, layer=first.tap.layer, block_errors=errors)


def _first_to_stand_out(matches: list[Match], rounding: float) -> Match | None:
    # A layer that is far off in a block that ends well is only hidden inside a fused operator.
    opening = [each for each in matches if each.tap.block == 0]
    hidden = {e.tap.layer for e in opening if e.error > rounding >= opening[-1].error}
    before: list[float] = []
    for each in matches:
        if (
            each.tap.layer in hidden
            and each.error > rounding
            and _stays_off(each, matches, rounding)
        ):
            continue
        usual = max([rounding, *(_JUMP * error for error in before[-_LAYERS_IN_A_BLOCK:])])
        if not each.error <= usual or each.is_quantized_residual:
            return each
        before.append(each.error)
    return None


def _stays_off(one: Match, matches: list[Match], rounding: float) -> bool:
    """A hidden layer is missed in every block, and a faulty one only in its own."""
    return all(each.error > rounding for each in matches if each.tap.layer == one.tap.layer)
