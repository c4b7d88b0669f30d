"""Where a graph's time goes, from ONNX Runtime's profiler."""

import json
import re
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.reader import Bundle
from vit_deploy.bundle.schema import Record
from vit_deploy.runtime.backends.onnxruntime import open_session, session_options

_STAGE = re.compile(r"blocks\.\d+\.(attn|merge|mlp)|readout")
_RUNS = 21


class Profile(Record):
    """Median milliseconds, less the profiler's own time for each node."""

    variant: str = ""
    stages: dict[str, float]
    """The stem, each block's attention, merging and MLP, and the readout."""
    operators: dict[str, float]
    """The slowest first."""


def profile_variant(bundle: Bundle, variant: Variant, batch: int, threads: int) -> Profile:
    found = profile_graph(bundle.graph(variant), bundle.probe_batch(batch), threads)
    return found.model_copy(update={"variant": variant.name})


def profile_graph(graph: Path, batch: NDArray[Any], threads: int | None = None) -> Profile:
    """The model is a chain, so a node belongs to the stage of the last named layer that ran."""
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
    stages: dict[str, float] = defaultdict(float)
    operators: dict[str, float] = defaultdict(float)
    stage = "stem"
    for (node, operator), microseconds in medians.items():
        stage = named[0] if (named := _STAGE.match(node)) else stage
        ms = max(microseconds - overhead, 0.5) / 1000
        stages[stage] += ms
        operators[operator] += ms
    return Profile(stages=stages, operators=dict(sorted(operators.items(), key=lambda o: -o[1])))
