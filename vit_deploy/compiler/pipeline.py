"""The export, from source to bundle."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import numpy as np

from vit_deploy import progress
from vit_deploy.bundle import manifest as layout
from vit_deploy.bundle.manifest import Manifest, Output, Variant
from vit_deploy.bundle.reader import PathLike
from vit_deploy.bundle.writer import fingerprints, staging, write_manifest
from vit_deploy.compiler.data import Data, gather
from vit_deploy.compiler.graphs import PRECISIONS, Graphs
from vit_deploy.compiler.options import ExportOptions, VariantName
from vit_deploy.compiler.preprocess_graph import graph_input, preprocess_graph
from vit_deploy.compiler.rewrite import rewrite
from vit_deploy.compiler.variants import VariantWriter
from vit_deploy.errors import GateError
from vit_deploy.measure.machine import versions
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.source import SourceLike, load_source

_ALWAYS_REQUIRED = ("fp32", "int8")
_OUTPUT_NAMES = {"embedding": "embedding", "regression": "values"}


def compile_bundle(origin: SourceLike, options: ExportOptions, output: PathLike) -> Manifest:
    with staging(output) as folder:
        with progress.step("Importing the model"):
            source = load_source(origin, options)
        progress.say(f"Source: {source.origin.describe()}")
        progress.say(f"Preprocessing: {source.preprocessing.describe()}")
        model_input = graph_input(source.preprocessing, as_float=options.input == "float")
        (folder / layout.PREPROCESS).write_bytes(preprocess_graph(source.preprocessing, model_input))
        data = gather(source, options, Preprocessor(folder / layout.PREPROCESS))
        _write_data(folder, data)
        model_output = Output(
            name=_OUTPUT_NAMES.get(source.output_kind, "logits"),
            kind=source.output_kind,
            size=data.probes.reference.shape[1],
        )

        names = _variant_names(options)
        writer = VariantWriter(folder, source.output_kind, data.probes)
        graphs = Graphs(rewrite(source.model), model_input, model_output.name, data.calibration, names)
        variants: dict[str, Variant] = {}
        left_out = {}
        for name in reversed(names):
            try:
                variants[name] = writer.write(name, graphs, data.gate)
            except GateError as error:
                if name in (*_ALWAYS_REQUIRED, *(options.variants or ())):
                    raise
                left_out[name] = str(error)

        # Paths stay out of the bundle; the rest lets `verify --against` import the source again.
        said = options.model_dump(
            mode="json", include=set(SourceOptions.model_fields) - {"class_names"}, exclude_defaults=True
        )
        manifest = Manifest(
            versions=versions("torch", "onnx", "onnxsim"),
            origin=source.origin.model_copy(update={"options": said}),
            model=asdict(source.model.config),
            preprocessing=source.preprocessing,
            input=model_input,
            output=model_output,
            variants=[variants[name] for name in names if name in variants],
            left_out=left_out,
            files=fingerprints(folder),
        )
        write_manifest(folder, manifest)
    return manifest


def _variant_names(options: ExportOptions) -> list[str]:
    wanted = options.variants or PRECISIONS
    return [name for name in get_args(VariantName) if name in wanted]


def _write_data(folder: Path, data: Data) -> None:
    np.save(folder / layout.PROBE_INPUTS, data.probes.inputs)
    np.save(folder / layout.PYTORCH_OUTPUTS, data.probes.reference)
    if data.labels:
        (folder / layout.LABELS).write_text(json.dumps(data.labels, indent=0), encoding="utf-8")
