"""Write the -fast variants: search once, then check each on the held-out images, once."""

from vit_deploy.bundle.manifest import Schedule, Variant
from vit_deploy.bundle.parity import Limit
from vit_deploy.compiler.data import Data
from vit_deploy.compiler.fast.budget import Budget
from vit_deploy.compiler.fast.parts import full_sizes, thinning_blocks
from vit_deploy.compiler.fast.search import Search
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.compiler.samples import Array, run_in_chunks
from vit_deploy.compiler.variants import VariantWriter
from vit_deploy.errors import GateError, InputError
from vit_deploy.graph import temporary_file
from vit_deploy.model import ViTConfig
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime


def check_schedule(schedule: Schedule | None, config: ViTConfig) -> None:
    if not config.merging_blocks or config.patches < 2:
        raise InputError("This model is too small to merge tokens. Export it without a budget.")
    if schedule is None:
        return
    if schedule == Schedule():
        raise InputError("The schedule is empty. Say what it keeps, or leave it to the search.")
    early = thinning_blocks(config)
    for part, full in full_sizes(config).items():
        for block, size in getattr(schedule, part).items():
            if block not in early or not 0 < size < full:
                raise InputError(
                    f"The schedule cannot have {part} of {size} at block {block}: the first "
                    f"{len(early)} blocks may have 1 to {full - 1}."
                )
    tokens = config.tokens
    for block, kept in sorted(schedule.tokens.items()):
        if block not in config.merging_blocks or not config.prefix_tokens < kept < tokens:
            raise InputError(
                f"The schedule cannot keep {kept} tokens at block {block}: blocks go from 0 to "
                f"{config.merging_blocks[-1]}, and there it may keep {config.prefix_tokens + 1} to "
                f"{tokens - 1}."
            )
        tokens = kept


class FastVariants:
    def __init__(
        self,
        writer: VariantWriter,
        graphs: Graphs,
        data: Data,
        limit: Limit,
        options: ExportOptions,
        float_layers: dict[str, list[str]],
    ) -> None:
        """`float_layers` has the precisions that passed their gates with all tokens."""
        assert data.train is not None
        assert data.held_out is not None
        self.writer, self.limit, self.float_layers = writer, limit, float_layers
        self.held_out = data.held_out
        search = Search(graphs, data.train, data.gate, writer.kind, options.seed)
        if options.schedule:
            found = search.pinned(options.schedule)
        else:
            found = search.fastest(Budget(limit, len(data.held_out)), self._deploy)
        self.graphs, self.schedule, self.candidates = found.graphs, found.schedule, found.candidates

    def write(self, name: str) -> Variant:
        if self.graphs is None:
            raise GateError(
                f"{name}: no schedule is expected to meet the budget of {self.limit.value} on new "
                "images. Lower it; the manifest's candidates show what each speed would cost."
            )
        precision = name.removesuffix("-fast")
        if precision not in self.float_layers:
            raise GateError(f"{name}: this precision misses its gate even with all tokens.")
        float_layers = self._kept_in_float(precision, self.graphs)
        return self.writer.write_once(
            name, self.graphs, self.held_out, self.limit, float_layers, self.schedule
        )

    def _deploy(self, graphs: Graphs, inputs: Array) -> Array:
        reduced = [name for name in self.float_layers if name != "fp32"]
        lead = "int8" if "int8" in reduced else reduced[0]
        with temporary_file(graphs.graph(lead, self._kept_in_float(lead, graphs))) as path:
            return run_in_chunks(OnnxRuntime(path).run, inputs, lead)

    def _kept_in_float(self, precision: str, graphs: Graphs) -> list[str]:
        """Thinning makes layers that the full model does not have."""
        return list(dict.fromkeys([*self.float_layers[precision], *graphs.always_float(precision)]))
