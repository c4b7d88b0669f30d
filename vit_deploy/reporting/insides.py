"""What a bundle's graphs do with a few images: their errors, attention and merging."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.parity import Floats, log_softmax
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure.faults.matching import block_errors, match
from vit_deploy.measure.faults.taps import Tap, graph_taps
from vit_deploy.measure.faults.trace import Tracer, Values

Merges = dict[int, NDArray[np.integer]]
"""For each merging block, the token that stands for each patch after it."""

_ATTENTION_BLOCKS = 4


class Insides:
    """Each list has an entry for each image."""

    def __init__(self, bundle: Bundle, images: Sequence[NDArray[Any]]) -> None:
        self._model = model = bundle.manifest.model
        self._prefix = model["prefix_tokens"]
        self._patches = int(np.prod(np.array(model["image_size"]) // model["patch_size"]))
        self.block_errors: dict[str, Floats] = {}
        """Against `fp32`, if the bundle has it."""
        self.attention: list[Floats | None] = [None for _ in images]
        self.merges: list[Merges] = [{} for _ in images]

        references: list[list[Tap]] = []
        plainest = bundle.most_exact() or bundle.manifest.variants[0]
        merging = next((v for v in bundle.manifest.variants if v.schedule), None)
        for variant in sorted(bundle.manifest.variants, key=lambda each: each.name != "fp32"):
            tracer, errors = Tracer(bundle.graph(variant)), []
            for n, image in enumerate(images):
                values = tracer.one(image)
                if variant.name == "fp32":
                    references.append(graph_taps(tracer.graph, values, model["norm"] == "post"))
                elif references and (self._prefix or not variant.schedule):
                    errors.append(block_errors(match(references[n], values, bool(self._prefix))))
                if variant is plainest:
                    self.attention[n] = self._attention(values)
                if variant is merging:
                    self.merges[n] = dict(self._merges(variant, values))
            if errors:
                self.block_errors[variant.name] = np.mean(errors, axis=0)

    def _attention(self, values: Values) -> Floats | None:
        """To each patch, over the heads of the last blocks that see every patch."""
        tokens = self._prefix + self._patches
        maps = [each for each in self._attention_maps(values) if each.shape[-1] == tokens]
        queries = slice(1 if self._prefix else None)
        rows = [each[:, queries, self._prefix :].mean((0, 1)) for each in maps[-_ATTENTION_BLOCKS:]]
        return np.mean(rows, axis=0) if rows else None

    def _attention_maps(self, values: Values) -> Iterator[Floats]:
        """[heads, queries, keys]"""
        for value, array in values.items():
            node = value.producer()
            if node is not None and node.op_type == "Softmax":
                yield array[0]
            elif node is not None and node.op_type.endswith("Attention"):
                q, k = (values[each][0] for each in node.inputs[:2] if each is not None)
                q, k = (np.stack(np.split(rows, self._model["heads"], axis=1)) for rows in (q, k))
                yield np.exp(log_softmax(q @ k.transpose(0, 2, 1)))

    def _merges(self, variant: Variant, values: Values) -> Iterator[tuple[int, NDArray[Any]]]:
        owners, before = np.arange(self._patches), self._patches
        for block, tokens in sorted(variant.schedule.tokens.items() if variant.schedule else ()):
            kept = tokens - self._prefix
            # The matrix that merges has one entry in each column.
            *_, members = (
                array[0]
                for array in values.values()
                if array.shape == (1, kept, before) and ((array != 0).sum(axis=1) == 1).all()
            )
            owners, before = members.argmax(axis=0)[owners], kept
            yield block, owners
