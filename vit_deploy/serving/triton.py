"""Write a model repository for NVIDIA Triton: preprocessing, one variant, and their ensemble."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vit_deploy.bundle.manifest import PREPROCESS, Manifest, Variant
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import InputError, UnavailableError
from vit_deploy.runtime.backends.onnxruntime import LARGEST_BATCH
from vit_deploy.runtime.backends.tensorrt import TensorRt
from vit_deploy.runtime.gpu.library import is_rtx, tensorrt

Files = dict[str, Path | bytes]
"""The contents of one model's folder."""

_IMAGE = "image"
_LABELS = "labels.txt"
_ENUMS = ("data_type", "kind")
_TYPES = {"uint8": "TYPE_UINT8", "float32": "TYPE_FP32"}
_CPU = [{"kind": "KIND_CPU"}]


def write_triton_repository(
    bundle: PathLike, repository: PathLike, *, variant: str | None = None, name: str = "vit"
) -> list[Path]:
    """Add the models `name`, `name_preprocess` and `name_model`, and return their folders."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
        raise InputError(f"--name takes letters, digits, - and _, not '{name}'.")
    opened, root = Bundle(bundle), Path(repository)
    chosen = opened.variant(variant) if variant else opened.manifest.variants[0]
    steps = f"{name}_preprocess", f"{name}_model"
    if taken := [each for each in (name, *steps) if (root / each).exists()]:
        raise InputError(
            f"{root} already has {', '.join(taken)}, which will not be overwritten. Remove them, "
            "or choose another --name."
        )
    models = {
        steps[0]: _preprocessing(opened, steps[0]),
        steps[1]: _network(opened, chosen, steps[1]),
        name: _ensemble(opened.manifest, name, steps),
    }
    root.mkdir(parents=True, exist_ok=True)
    # A server that polls the repository must never see half a model.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=root) as scratch:
        for model, files in models.items():
            (Path(scratch, model) / "1").mkdir(parents=True)
            for file, content in files.items():
                path = Path(scratch, model, file)
                if isinstance(content, Path):
                    shutil.copyfile(content, path)
                else:
                    path.write_bytes(content)
        return [Path(scratch, model).rename(root / model) for model in models]


def _preprocessing(bundle: Bundle, name: str) -> Files:
    """Pictures differ in size, so they are batched only after this step."""
    config = _config(
        name=name,
        backend="onnxruntime",
        max_batch_size=0,
        input=[_picture()],
        output=[_pixels(bundle.manifest)],
        instance_group=_CPU,
        parameters=[_parameter("intra_op_thread_count", "1")],
    )
    return {"config.pbtxt": config, "1/model.onnx": bundle.path(PREPROCESS)}


def _network(bundle: Bundle, variant: Variant, name: str) -> Files:
    manifest = bundle.manifest
    output = _tensor(manifest.output.name, "float32", [manifest.output.size])
    files: Files = {}
    if labels := bundle.labels():
        files[_LABELS] = "".join(f"{' '.join(label.split())}\n" for label in labels).encode()
        output["label_filename"] = _LABELS
    if variant.device == "cuda":
        files["1/model.plan"], max_batch = _proved_engine(bundle, variant)
        backend, instances = "tensorrt", [{"kind": "KIND_GPU"}]
    else:
        files["1/model.onnx"] = bundle.graph(variant)
        files |= {f"1/{file}": bundle.path(file) for file in variant.graph_files[1:]}
        backend, instances, max_batch = "onnxruntime", _CPU, LARGEST_BATCH
    files["config.pbtxt"] = _config(
        name=name,
        backend=backend,
        max_batch_size=max_batch,
        input=[_pixels(manifest)],
        output=[output],
        instance_group=instances,
        dynamic_batching={},
    )
    return files


def _ensemble(manifest: Manifest, name: str, steps: Sequence[str]) -> Files:
    def step(model: str, reads: str, writes: str) -> dict[str, Any]:
        maps = {"input_map": reads, "output_map": writes}
        same = {field: {"key": tensor, "value": tensor} for field, tensor in maps.items()}
        return {"model_name": model, "model_version": -1, **same}

    pixels, output = manifest.input.name, manifest.output.name
    config = _config(
        name=name,
        platform="ensemble",
        max_batch_size=0,
        input=[_picture()],
        output=[_tensor(output, "float32", [1, manifest.output.size])],
        ensemble_scheduling={
            "step": [step(steps[0], _IMAGE, pixels), step(steps[1], pixels, output)]
        },
    )
    # Triton needs a version folder, and object stores and git drop an empty one.
    return {"config.pbtxt": config, "1/.keep": b""}


def _proved_engine(bundle: Bundle, variant: Variant) -> tuple[bytes, int]:
    if is_rtx(tensorrt()):
        raise UnavailableError(
            "Triton cannot load engines of tensorrt-rtx. Run this on the server's GPU with the "
            "server's own TensorRT, or choose a CPU variant."
        )
    backend = TensorRt(bundle, variant)
    backend.close()
    return backend.engines.obtain(variant)


def _picture() -> dict[str, Any]:
    return _tensor(_IMAGE, "uint8", [-1, -1, 3])


def _pixels(manifest: Manifest) -> dict[str, Any]:
    return _tensor(manifest.input.name, manifest.input.dtype, list(manifest.input.shape))


def _tensor(name: str, dtype: str, dims: list[int]) -> dict[str, Any]:
    return {"name": name, "data_type": _TYPES[dtype], "dims": dims}


def _parameter(key: str, value: str) -> dict[str, Any]:
    return {"key": key, "value": {"string_value": value}}


def _config(**fields: Any) -> bytes:
    return "".join(f"{line}\n" for line in _text_format(fields)).encode()


def _text_format(message: dict[str, Any]) -> Iterator[str]:
    """Protobuf's text format, which saves the base install a dependency on gRPC."""
    for field, values in message.items():
        for value in values if isinstance(values, list) and field != "dims" else [values]:
            if isinstance(value, dict):
                yield from (f"{field} {{", *(f"  {line}" for line in _text_format(value)), "}")
            else:
                yield f"{field}: {value if field in _ENUMS else json.dumps(value)}"
