"""Where a graph's time goes, from the profiler of ONNX Runtime or OpenVINO."""

import contextlib
import json
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.reader import Bundle
from vit_deploy.bundle.schema import Record
from vit_deploy.runtime.backends.onnxruntime import open_session, session_options
from vit_deploy.runtime.backends.openvino import OpenVino

_STAGE = re.compile(r"blocks\.\d+\.(attn|merge|mlp)|readout")
_RUNS = 21
# Its profiles hold only means, which the first run or a disturbed one would spoil.
_OPENVINO_PROFILES, _OPENVINO_RUNS = 3, 60
_LEAST_MICROSECONDS = 0.5


class Profile(Record):
    """Median milliseconds, less the profiler's own time for each node."""

    variant: str = ""
    stages: dict[str, float]
    """The stem, each block's attention, merging and MLP, and the readout."""
    operators: dict[str, float]
    """The slowest first."""


class _Node(NamedTuple):
    names: str
    operator: str
    microseconds: float


def profile_variant(
    bundle: Bundle, variant: Variant, backend: str, batch: int, threads: int
) -> Profile:
    bf16 = bool(variant.openvino and variant.openvino.bf16)
    found = profile_graph(bundle.graph(variant), bundle.probe_batch(batch), backend, threads, bf16)
    return found.model_copy(update={"variant": variant.name})


def profile_graph(
    graph: Path, batch: NDArray[Any], backend: str, threads: int | None = None, bf16: bool = True
) -> Profile:
    """The model is a chain, so a node belongs to the stage of the last named layer that ran."""
    if backend == OpenVino.name:
        profiles = [_openvino_nodes(graph, batch, threads, bf16) for _ in range(_OPENVINO_PROFILES)]
        by_name = [_totals(nodes) for nodes in profiles]
    else:
        by_name = [_totals(_onnxruntime_nodes(graph, batch, threads))]
    stages, operators = (
        {name: statistics.median(each[name] for each in kind) for name in kind[0]}
        for kind in zip(*by_name, strict=True)
    )
    return Profile(stages=stages, operators=dict(sorted(operators.items(), key=lambda o: -o[1])))


def _totals(nodes: Iterator[_Node]) -> tuple[dict[str, float], dict[str, float]]:
    stages: dict[str, float] = defaultdict(float)
    operators: dict[str, float] = defaultdict(float)
    stage = "stem"
    for node in nodes:
        stage = named[0] if (named := _STAGE.search(node.names)) else stage
        ms = max(node.microseconds, _LEAST_MICROSECONDS) / 1000
        stages[stage] += ms
        operators[node.operator] += ms
    return stages, operators


def _onnxruntime_nodes(graph: Path, batch: NDArray[Any], threads: int | None) -> Iterator[_Node]:
    with tempfile.TemporaryDirectory() as folder:
        options = session_options(threads)
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = open_session(graph, options)
        for _ in range(_RUNS):
            session.run(None, {session.get_inputs()[0].name: batch})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    durations: dict[tuple[str, str], list[int]] = defaultdict(list)  # in order of first running
    for event in events:
        if event["cat"] == "Node":
            durations[event["name"], event["args"]["op_name"]].append(event["dur"])
    medians = {node: statistics.median(microseconds) for node, microseconds in durations.items()}
    # The quickest node does next to nothing. Merging has dozens like it, and would seem dear.
    overhead = min(medians.values())
    return (_Node(*node, microseconds - overhead) for node, microseconds in medians.items())


def _openvino_nodes(
    graph: Path, batch: NDArray[Any], threads: int | None, bf16: bool
) -> Iterator[_Node]:
    with contextlib.closing(OpenVino(graph, threads, bf16, profiled=True)) as backend:
        for _ in range(_OPENVINO_RUNS):
            backend.run(batch)
        executed = backend.executed_graph(batch)
    varying, facts = {executed.input().node.name}, []
    for node in executed.get_ordered_ops():
        # The others prepare the weights, once.
        if any(value.node.name in varying for value in node.input_values()):
            varying.add(node.name)
            facts.append({key: value.astype(str) for key, value in node.rt_info.items()})
    for each in sorted(facts, key=lambda each: int(each["execOrder"])):
        if each["execTimeMcs"] != "not_executed":
            yield _Node(each["originalLayersNames"], each["layerType"], float(each["execTimeMcs"]))
