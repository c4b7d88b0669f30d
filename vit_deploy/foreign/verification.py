"""Check an ONNX file that another tool exported against the checkpoint that it came from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vit_deploy.bundle.reader import PathLike
from vit_deploy.compiler.pictures import photographs
from vit_deploy.compiler.preprocess_graph import graph_input, preprocess_graph
from vit_deploy.compiler.samples import Array
from vit_deploy.errors import DeviceError
from vit_deploy.foreign.graph import ForeignGraph
from vit_deploy.measure.checks import Check, Expected, Fault, Verification
from vit_deploy.measure.faults.locate import locate
from vit_deploy.measure.faults.trace import node_name
from vit_deploy.measure.image_set import ImageSet
from vit_deploy.measure.labels import Classes
from vit_deploy.measure.limits import EXACT, gate_limit
from vit_deploy.model.rewrite import rewrite
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.source import Source, load_source


def verify_graph(
    path: Path,
    against: Any,
    options: SourceOptions,
    images: PathLike | None,
    labels: PathLike | None,
    threads: int | None,
) -> Verification:
    try:
        graph = ForeignGraph(path, threads)
    except DeviceError as error:
        return Verification(source=path.name, checks=[Check.of("files", False, str(error))])
    source = load_source(against, options)
    if graph.size and graph.size != source.preprocessing.size:
        source = load_source(against, options.model_copy(update={"image_size": graph.size}))
    spec = source.preprocessing
    read = Preprocessor(preprocess_graph(spec, graph_input(spec, graph.takes_floats)), threads)
    probes = np.stack([read(picture) for picture in photographs()])
    expected = Expected(source.run(probes), source.output_kind, source.labels)
    classes = Classes(source.labels, expected.outputs.shape[1])
    new = None if images is None else ImageSet.find(images, labels, classes, read)
    try:
        checks = list(_checks(graph, source, probes, expected, new))
    except DeviceError as error:
        checks = [Check.of("run", False, str(error))]
    return Verification(
        source=f"{path.name} against {source.origin.describe()}",
        checks=[check.but(variant=path.name, backend=OnnxRuntime.name) for check in checks],
    )


def _checks(
    graph: ForeignGraph, source: Source, probes: Array, expected: Expected, new: ImageSet | None
) -> Iterator[Check]:
    baked = graph.try_batches(probes, expected.outputs.shape[1])
    yield Check.of("dynamic batch", not baked, baked or "it takes batches of 1, 2 and 3")
    if graph.batch != 1:
        yield _check_independence(graph, probes)

    comparisons = [("against PyTorch", expected, graph.run(probes))]
    if new is not None:
        on_images = new.expected(source.run, source.output_kind, source.labels)
        comparisons.append(("images", on_images, new.outputs(graph.run, graph.path.name)))
    fault = None
    for name, wanted, found in comparisons:
        limit = gate_limit(graph.precision, source.output_kind, on_probes=not wanted.files)
        check = wanted.check(name, found, limit)
        if check.status == "failed" and fault is None:
            index = wanted.worst(found)
            worst = new.read(new.files[index]) if new and wanted.files else probes[index]
            model = rewrite(source.model) if graph.is_ours else source.model
            fault = locate(graph.trace, graph.precision, model, [probes[0], worst])
            check = check.but(fault=fault)
        yield check


def _check_independence(graph: ForeignGraph, probes: Array) -> Check:
    """Only the neighbours change, and not the batch's size, which may choose other kernels."""
    size = graph.batch or 2
    batches = [np.stack([probes[0], *[other] * (size - 1)]) for other in probes[:4]]
    alone, *accompanied = (graph.run(batch)[0] for batch in batches)
    changes = np.abs(np.array(accompanied) - alone).max(axis=1) / np.abs(alone).max()
    if not changes.max() > EXACT.value:  # NaN is for the parity check to name
        return Check.of("batch independence", True, "other images do not change an answer")
    first, second = (graph.tracer(graph.feed(batches[n])) for n in (0, 1 + changes.argmax()))
    leak = next((v for v in first if _own_part_differs(first[v], second[v], size)), None)
    detail = f"an image's outputs change by {changes.max():.2g}, relative, with its neighbours"
    fault = leak and Fault(description=f"Images first affect each other at the {node_name(leak)}.")
    return Check.of("batch independence", False, detail, fault=fault)


def _own_part_differs(first: Array, second: Array, size: int) -> bool:
    if first.ndim and len(first) not in (1, size):
        return False
    return not np.array_equal(np.atleast_1d(first)[0], np.atleast_1d(second)[0], equal_nan=True)
