"""Batch inference on Ray Data, with the runtime that runs locally."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from vit_deploy.bundle.manifest import MANIFEST, Variant
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import DeviceError, UnavailableError
from vit_deploy.extras import needs
from vit_deploy.runtime.answers import Row
from vit_deploy.runtime.loading import candidates, choose_backend
from vit_deploy.runtime.model import check_top_k
from vit_deploy.runtime.start import load
from vit_deploy.runtime.threads import thread_count
from vit_deploy.serving.locations import fetch, is_uri, list_images
from vit_deploy.serving.ray_cluster import connected

# A multiple of the model's batch, so that each image meets the same neighbours as it does locally.
_FILES_PER_TASK = 32
_TASKS_PER_ACTOR = 2


def predict_on_ray(
    bundle: PathLike,
    paths: Iterable[PathLike],
    address: str | None = None,
    *,
    variant: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    backend: str | None = None,
    top_k: int = 5,
) -> Iterator[Row]:
    """The rows of `Model.predict_files`, in its order.

    `address` is a cluster's, or "local" to start one; None takes the program's own connection.
    Each actor holds one model and `threads` CPUs, by default one.
    """
    with needs("ray", "Running on Ray"):
        import ray.data

    check_top_k(top_k)
    opened, threads = Bundle(bundle), thread_count(1 if threads is None else threads)
    wanted = candidates(opened, variant, device)  # which GPU variant depends on each worker's GPU
    choose_backend(wanted[0], device, backend)  # refuses a wrong one before the cluster starts
    files = _needed_files(opened, wanted)
    names = list(list_images([paths] if isinstance(paths, str | os.PathLike) else paths))
    if not names:
        return
    with connected(address):
        # Paths may be any bytes and answers any shape, so a task's data is one opaque value.
        groups = batched(names, _FILES_PER_TASK, strict=False)
        tasks = [{"data": pickle.dumps(group)} for group in groups]
        dataset: Any = ray.data.from_items(tasks, override_num_blocks=len(tasks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        if not all(map(is_uri, names)):
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            read = {"fn_args": (os.getcwd(),), "num_cpus": 0, "label_selector": here}
            dataset = dataset.map(_read_local, compute=ray.data.TaskPoolStrategy(size=1), **read)
        resources = {"CPU": threads, "GPU": int(device == "cuda")}
        delivery = {name: ray.put(path.read_bytes()) for name, path in files.items()}
        dataset = dataset.map(
            _Predictor,
            fn_constructor_args=(delivery, top_k, variant, device, threads, backend),
            compute=_pool(resources, len(tasks)),
            num_cpus=resources["CPU"],
            num_gpus=resources["GPU"],
        )
        try:
            for task in dataset.iter_rows():
                yield from pickle.loads(task["data"])
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise DeviceError(
                f"Ray could not finish: {cause} Every node needs this version of vit-deploy."
            ) from error


class _Predictor:
    def __init__(self, delivery: dict[str, Any], top_k: int, *options: Any) -> None:
        import ray

        with tempfile.TemporaryDirectory() as folder:
            for name, content in delivery.items():
                Path(folder, name).write_bytes(ray.get(content))
            self._model, self._top_k = load(folder, *options), top_k

    def __call__(self, task: dict[str, bytes]) -> dict[str, bytes]:
        files = (f if isinstance(f, tuple) else (f, fetch(f)) for f in pickle.loads(task["data"]))
        return {"data": pickle.dumps(list(self._model.predict_named(files, self._top_k)))}


def _read_local(task: dict[str, bytes], folder: str) -> dict[str, bytes]:
    """On the driver's node, since a worker may not have its disk."""
    names, own_folder = pickle.loads(task["data"]), os.getcwd()
    os.chdir(folder)
    try:
        return {"data": pickle.dumps([n if is_uri(n) else (n, fetch(n)) for n in names])}
    finally:
        os.chdir(own_folder)


def _needed_files(bundle: Bundle, wanted: list[Variant]) -> dict[str, Path]:
    others = [each for each in bundle.manifest.variants if each not in wanted]
    names = bundle.manifest.files.keys() - {file for each in others for file in each.graph_files}
    return {MANIFEST: bundle.folder / MANIFEST} | {name: bundle.path(name) for name in names}


def _pool(resources: dict[str, int], tasks: int) -> Any:
    """It starts with one actor, so that a busy cluster cannot stall it, and grows from there."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    fits = sum(int(min(node.get(k, 0) // n for k, n in resources.items() if n)) for node in nodes)
    if not fits:
        wanted = " and ".join(f"{count} {kind}" for kind, count in resources.items() if count)
        raise UnavailableError(
            f"No node of the cluster has {wanted}. Add one, or change --threads or --device."
        )
    return ray.data.ActorPoolStrategy(
        min_size=1, max_size=tasks, max_tasks_in_flight_per_actor=_TASKS_PER_ACTOR
    )
