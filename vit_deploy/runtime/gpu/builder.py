"""Build a TensorRT engine from a graph. Precision comes from the graph alone."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vit_deploy import progress
from vit_deploy.errors import DeviceError, InputError, UnavailableError
from vit_deploy.runtime.gpu.library import is_rtx, logger


@dataclass(frozen=True)
class Built:
    engine: bytes
    log: list[str]
    timing_cache: bytes | None


def rtx_architectures(trt: Any) -> list[int]:
    return sorted(int(name[2:]) for name in dir(trt.ComputeCapability) if name.startswith("SM"))


def build(
    trt: Any, graph: Path, max_batch: int, ahead_for: int | None = None, timing_cache: bytes = b""
) -> Built:
    """For this machine's GPU or, with tensorrt-rtx, for the architecture `ahead_for`."""
    log = logger(trt)
    with _collecting(log) as lines, progress.counting("building", 1) as advance:
        builder = trt.Builder(log)
        # TensorRT 10 must be told to follow the graph's types; later ones always do.
        typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if typed is None else 1 << int(typed))
        parser = trt.OnnxParser(network, log)
        if not parser.parse_from_file(str(graph)):
            errors = "; ".join(str(parser.get_error(n)) for n in range(parser.num_errors))
            raise DeviceError(f"TensorRT {trt.__version__} cannot parse {graph.name}: {errors}")

        config = builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        config.progress_monitor = monitor = _monitor(trt, advance)
        config.clear_flag(trt.BuilderFlag.TF32)  # what the graph keeps in FP32 needs all its bits
        if config.add_optimization_profile(_profile(builder, network.get_input(0), max_batch)) < 0:
            raise DeviceError(f"TensorRT refuses batches of 1 to {max_batch}: {log.last_error}")
        cache = None if is_rtx(trt) else _attach_cache(config, timing_cache)
        if is_rtx(trt):
            _choose_architecture(trt, config, ahead_for)

        engine = builder.build_serialized_network(network, config)
        del monitor  # it had to outlive the build
        if engine is None:
            raise DeviceError(f"TensorRT cannot build {graph.name}: {log.last_error}")
        return Built(bytes(engine), lines, None if cache is None else bytes(cache.serialize()))


def _profile(builder: Any, graph_input: Any, max_batch: int) -> Any:
    profile, image = builder.create_optimization_profile(), tuple(graph_input.shape)[1:]
    profile.set_shape(graph_input.name, (1, *image), (max_batch, *image), (max_batch, *image))
    return profile


def _attach_cache(config: Any, saved: bytes) -> Any:
    for content in (saved, b""):  # a cache from another GPU or driver is refused
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None


def _choose_architecture(trt: Any, config: Any, architecture: int | None) -> None:
    name = "CURRENT" if architecture is None else f"SM{architecture}"
    config.num_compute_capabilities = 1
    capability = getattr(trt.ComputeCapability, name, None)
    if capability is None or not config.set_compute_capability(capability, 0):
        known = ", ".join(f"sm{number}" for number in rtx_architectures(trt))
        error, gpu = (
            (UnavailableError, "this GPU") if architecture is None else (InputError, name.lower())
        )
        raise error(f"tensorrt-rtx builds for {known}, not {gpu}. Use the 'tensorrt' extra there.")


@contextlib.contextmanager
def _collecting(log: Any) -> Iterator[list[str]]:
    lines: list[str] = []
    log.lines = lines
    try:
        yield lines
    finally:
        log.lines = None


def _monitor(trt: Any, advance: Callable[[float], object]) -> Any:
    class Monitor(trt.IProgressMonitor):
        """Follows the steps of the outermost phase."""

        def __init__(self) -> None:
            super().__init__()
            self.shares: dict[str, float] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            if parent_phase is None:
                self.shares[phase_name] = 1 / max(num_steps, 1)

        def step_complete(self, phase_name: str, step: int) -> bool:
            advance(self.shares.get(phase_name, 0))
            return True

        def phase_finish(self, phase_name: str) -> None:
            self.shares.pop(phase_name, None)

    return Monitor()
