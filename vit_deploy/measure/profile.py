"""Where a graph's time goes, from ONNX Runtime's profiler."""

import json
import re
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from vit_deploy.runtime.backends.onnxruntime import open_session, session_options

_STAGE = re.compile(r"blocks\.\d+\.(attn|merge|mlp)")
_RUNS = 21


def stage_times(graph: Path | bytes, batch: NDArray[Any]) -> dict[str, float]:
    """Median milliseconds of the stem and of each block's attention, merging and MLP.

    The model is a chain, so a node belongs to the stage of the last named layer that ran.
    """
    with tempfile.TemporaryDirectory() as folder:
        options = session_options(None)
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = open_session(graph, options)
        for _ in range(_RUNS):
            session.run(None, {session.get_inputs()[0].name: batch})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    durations: dict[str, list[int]] = defaultdict(list)  # in order of first running
    for event in events:
        if event["cat"] == "Node":
            durations[event["name"]].append(event["dur"])
    times: dict[str, float] = defaultdict(float)
    stage = "stem"
    for node, microseconds in durations.items():
        stage = named[0] if (named := _STAGE.match(node)) else stage
        times[stage] += max(statistics.median(microseconds), 0.5) / 1000
    return dict(times)
