"""Find each of a reference's activations in a graph, by its values and not by any name."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from vit_deploy.bundle.parity import Floats
from vit_deploy.measure.faults.taps import RESIDUALS, Tap
from vit_deploy.measure.faults.trace import Values

_TOKENS_COMPARED = 32


class Match(NamedTuple):
    tap: Tap
    error: float
    """Relative, as a mean over tokens: a few huge ones would hide the rest."""
    value: ir.Value | None

    @property
    def is_quantized_residual(self) -> bool:
        """Whether the rest of the graph reads only a rounded copy of the residual stream."""
        readers = self.value.consumers() if self.value else []
        rounding = all(node.op_type == "QuantizeLinear" for node in readers)
        return self.tap.layer in ("stem", *RESIDUALS) and bool(readers) and rounding


def match(taps: list[Tap], values: Values, first_token: bool = False) -> list[Match]:
    """With `first_token`, for graphs that merge tokens, only its residual stream is compared."""
    by_shape: dict[tuple[int, ...], list[tuple[ir.Value, Floats]]] = defaultdict(list)
    for value, rows in token_tensors(values):
        compared = rows[:1] if first_token else rows
        by_shape[compared.shape].append((value, _sample(compared)))
    matches = []
    for tap in taps:
        if first_token and tap.layer not in RESIDUALS:
            continue
        wanted = tap.values[:1] if first_token else tap.values
        sample = _sample(wanted)
        errors = {_error(sample, rows): value for value, rows in by_shape[wanted.shape]}
        if np.isnan(wanted).any():
            matches.append(Match(tap, np.nan, None))
        else:
            least = min((error for error in errors if np.isfinite(error)), default=np.inf)
            matches.append(Match(tap, least, errors.get(least)))
    return matches


def token_tensors(values: Values) -> Iterator[tuple[ir.Value, Floats]]:
    """Each tensor as [tokens, channels], and each third of one that may hold q, k and v."""
    for value, array in values.items():
        if 2 <= array.ndim <= 3 and array.size:
            rows = array.reshape(-1, array.shape[-1])
            yield value, rows
            if rows.shape[1] % 3 == 0:
                yield from ((value, third) for third in np.split(rows, 3, axis=1))


def block_errors(matches: list[Match]) -> list[float]:
    return [each.error for each in matches if each.tap.layer == RESIDUALS[1]]


def _sample(rows: Floats) -> Floats:
    return rows[:: max(len(rows) // _TOKENS_COMPARED, 1)]


def _error(wanted: Floats, found: Floats) -> float:
    with np.errstate(all="ignore"):
        lengths = np.maximum(np.linalg.norm(wanted, axis=1), 1e-12)
        return float((np.linalg.norm(found - wanted, axis=1) / lengths).mean())
