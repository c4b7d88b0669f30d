"""The export, from source to bundle."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from vit_deploy import progress
from vit_deploy.bundle import manifest as layout
from vit_deploy.bundle.manifest import Candidate, Manifest, Origin, Output, Variant
from vit_deploy.bundle.parity import Limit
from vit_deploy.bundle.reader import PathLike
from vit_deploy.bundle.writer import fingerprints, staging, write_manifest
from vit_deploy.compiler.data import Data, gather
from vit_deploy.compiler.fast.budget import budget_limit
from vit_deploy.compiler.fast.variants import FastVariants, check_schedule
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.compiler.pictures import photograph_file
from vit_deploy.compiler.preprocess_graph import graph_input, preprocess_graph
from vit_deploy.compiler.selection import is_required, variant_names
from vit_deploy.compiler.variants import VariantWriter
from vit_deploy.compiler.witness import check_import
from vit_deploy.errors import GateError
from vit_deploy.measure.machine import versions
from vit_deploy.model.rewrite import rewrite
from vit_deploy.runtime.gpu.engines import build_where_possible
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.source import Source, SourceLike, load_source

_LEAST_FOR_RANGES = 8
_OUTPUT_NAMES = {"embedding": "embedding", "regression": "values"}


@dataclass
class _Outcome:
    variants: dict[str, Variant] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)

    def attempt(self, name: str, write: Callable[[], Variant], required: bool) -> None:
        try:
            self.variants[name] = write()
        except GateError as error:
            if required:
                raise
            reason = str(error)
            self.left_out[name] = reason if reason.startswith(name) else f"{name}: {reason}"


def compile_bundle(given: SourceLike, options: ExportOptions, output: PathLike) -> Manifest:
    with staging(output) as folder:
        names = variant_names(options)
        with progress.step("Importing the model"):
            source = load_source(given, options)
        progress.say(f"Source: {source.origin.describe()}")
        progress.say(f"Preprocessing: {source.preprocessing.describe()}")
        if budget := budget_limit(options, source.output_kind):
            check_schedule(options.schedule, source.model.config)
        model_input = graph_input(source.preprocessing, as_float=options.input == "float")
        (folder / layout.PREPROCESS).write_bytes(
            preprocess_graph(source.preprocessing, model_input)
        )
        data = gather(source, options, budget, Preprocessor(folder / layout.PREPROCESS))
        witness = check_import(given, source, data.probes)
        _write_data(folder, data)

        kind, size = source.output_kind, data.probes.reference.shape[1]
        graphs = Graphs(
            model=rewrite(source.model),
            graph_input=model_input,
            output=Output(name=_OUTPUT_NAMES.get(kind, "logits"), kind=kind, size=size),
            calibration=data.calibration,
            calibrated_on_users_images=data.own_calibration >= _LEAST_FOR_RANGES,
            probes=data.probes.inputs,
            precisions=list(dict.fromkeys(name.removesuffix("-fast") for name in names)),
        )
        outcome = _write_variants(folder, names, graphs, data, budget, options)
        manifest = Manifest(
            versions=versions("torch", "onnx", "onnxsim", "openvino"),
            origin=_origin(source, options, witness),
            model=asdict(source.model.config),
            preprocessing=source.preprocessing,
            input=model_input,
            output=graphs.output,
            max_batch=options.max_batch,
            variants=[outcome.variants[name] for name in names if name in outcome.variants],
            left_out=outcome.left_out,
            candidates=outcome.candidates,
            files=fingerprints(folder),
        )
        write_manifest(folder, manifest)
    build_where_possible(output)
    return manifest


def _write_variants(
    folder: Path,
    names: list[str],
    graphs: Graphs,
    data: Data,
    budget: Limit | None,
    options: ExportOptions,
) -> _Outcome:
    outcome, writer = _Outcome(), VariantWriter(folder, graphs.output.kind, data.probes)
    # A -fast variant takes its float layers from the full one, even if that is not wanted itself.
    for name in sorted(graphs.precisions, key=lambda name: name != "fp32"):
        required = is_required(name, options) or is_required(f"{name}-fast", options)
        outcome.attempt(name, partial(writer.write, name, graphs, data.gate), required)
    if not outcome.variants:
        raise GateError(" ".join(outcome.left_out.values()))
    passed = {name: variant.float_layers for name, variant in outcome.variants.items()}
    for name in passed.keys() - names:
        unwanted = outcome.variants.pop(name)
        for file in (*unwanted.graph_files, unwanted.probe_outputs):
            (folder / file).unlink()
    if budget:
        fast = FastVariants(writer, graphs, data, budget, options, passed)
        outcome.candidates = fast.candidates
        for name in names:
            if name.endswith("-fast"):
                outcome.attempt(name, partial(fast.write, name), is_required(name, options))
    return outcome


def _origin(source: Source, options: ExportOptions, witness: str | None) -> Origin:
    """Records what `verify --against` needs to import the source again, but no path."""
    names = set(SourceOptions.model_fields) - {"class_names", "like"}
    said = options.model_dump(mode="json", include=names, exclude_defaults=True)
    named = bool(options.class_names or options.like)
    fields = {"options": said, "equal_to": witness, "own_class_names": named}
    return source.origin.model_copy(update=fields)


def _write_data(folder: Path, data: Data) -> None:
    (folder / layout.PROBE_IMAGE).write_bytes(photograph_file(0))
    np.save(folder / layout.PROBE_INPUTS, data.probes.inputs)
    np.save(folder / layout.PYTORCH_OUTPUTS, data.probes.reference)
    if data.labels:
        (folder / layout.LABELS).write_text(json.dumps(data.labels, indent=0), encoding="utf-8")
