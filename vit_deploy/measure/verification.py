"""Check a bundle on this machine: its files, each variant on each backend, and new images."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import computed_field

from vit_deploy import progress
from vit_deploy.bundle.manifest import PREPROCESS, PROBE_INPUTS, PYTORCH_OUTPUTS, Variant
from vit_deploy.bundle.parity import Floats, Limit, Parity, compare
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.bundle.schema import Record
from vit_deploy.errors import (
    DamagedBundleError,
    DeviceError,
    GateError,
    InputError,
    UnavailableError,
)
from vit_deploy.extras import needs
from vit_deploy.measure.gates import judge
from vit_deploy.measure.labels import Classes, true_classes
from vit_deploy.measure.limits import EXACT, gate_limit
from vit_deploy.runtime.images import find_images
from vit_deploy.runtime.loading import backends_for, check_backend_names, open_backend
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.runtime.self_test import self_test

Run = Callable[[NDArray[Any]], Floats]
Status = Literal["passed", "failed", "skipped"]
_CHUNK = 8


class Check(Record):
    name: str
    status: Status
    detail: str
    variant: str | None = None
    backend: str | None = None
    parity: Parity | None = None


class Verification(Record):
    source: str
    checks: list[Check]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        ran = any(check.variant and check.status == "passed" for check in self.checks)
        return ran and all(check.status != "failed" for check in self.checks)


@dataclass(frozen=True)
class _Images:
    """Decoded again for each variant, so that a folder of any size fits in memory."""

    files: list[Path]
    labels: NDArray[Any] | None
    read: Preprocessor

    def outputs(self, run: Run, title: str) -> Floats:
        starts = progress.track(range(0, len(self.files), _CHUNK), title)
        chunks = (self.files[start : start + _CHUNK] for start in starts)
        return np.concatenate([run(np.stack([self.read(file) for file in c])) for c in chunks])


def verify(
    bundle: PathLike,
    *,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    against: Any = None,
    require: Collection[str] = (),
    threads: int | None = None,
) -> Verification:
    """A failed check, damage included, is in the result; only bad input raises."""
    if labels is not None and images is None:
        raise InputError("--labels needs --images.")
    check_backend_names(require)
    try:
        opened = Bundle(bundle)
        for name in opened.manifest.files:
            opened.path(name)
    except DamagedBundleError as error:
        return Verification(source=str(bundle), checks=[_check("files", False, str(error))])
    checks = [_check("files", True, f"{len(opened.manifest.files)} files match their hashes")]

    run_source = None
    if against is not None:
        run_source, of_source = _check_source(opened, against)
        checks += of_source
    new = None
    if images is not None and all(check.status == "passed" for check in checks):
        found_images = _find(
            opened, Path(images), None if labels is None else Path(labels), threads
        )
        new = found_images, found_images.outputs(run_source or _fp32(opened, threads), "reference")
    for variant in progress.track(opened.manifest.variants, "verifying"):
        is_reference = variant.name == "fp32" and run_source is None
        for backend in backends_for(variant):
            found = _check_variant(opened, variant, backend, None if is_reference else new, threads)
            checks += [
                check.model_copy(update={"variant": variant.name, "backend": backend})
                for check in found
            ]
    for backend in require:
        if not any(check.backend == backend and check.status != "skipped" for check in checks):
            checks.append(_check("required", False, f"no variant could be checked on {backend}"))
    return Verification(source=opened.manifest.origin.describe(), checks=checks)


def _check_variant(
    bundle: Bundle,
    variant: Variant,
    backend_name: str,
    new: tuple[_Images, Floats] | None,
    threads: int | None,
) -> Iterator[Check]:
    try:
        backend = open_backend(backend_name, bundle, variant, threads)
    except (UnavailableError, GateError, DeviceError) as error:
        status: Status = "skipped" if isinstance(error, UnavailableError) else "failed"
        yield Check(name="self-test", status=status, detail=str(error))
        return
    with contextlib.closing(backend):
        for name, parity in self_test(bundle, variant, backend).items():
            yield _within(name, variant.tolerance, parity)
        if new is not None:
            images, reference = new
            kind = bundle.manifest.output.kind
            limit = (
                variant.gate.limit if variant.schedule else gate_limit(variant.name, kind, False)
            )
            outputs = images.outputs(backend.run, variant.name)
            gate = judge(reference, outputs, kind, limit, "user images", images.labels)
            yield _check("images", gate.passed, gate.describe(), gate.parity)


def _check_source(bundle: Bundle, against: Any) -> tuple[Run | None, list[Check]]:
    with needs("export", "--against"):
        import torch

        from vit_deploy.sources.source import load_again

    manifest = bundle.manifest
    source = load_again(against, manifest)
    if source.preprocessing != manifest.preprocessing:
        theirs, ours = source.preprocessing.describe(), manifest.preprocessing.describe()
        return None, [_check("source", False, f"it now takes {theirs}; the bundle takes {ours}")]

    def run(batch: NDArray[Any]) -> Floats:
        return source.model(torch.from_numpy(batch)).numpy()

    recorded, outputs = bundle.array(PYTORCH_OUTPUTS), run(bundle.array(PROBE_INPUTS))
    if outputs.shape != recorded.shape:
        return None, [_check("source", False, f"it now has {outputs.shape[1]} outputs")]
    checks = [_within("source", EXACT, compare(outputs, recorded, manifest.output.kind))]
    if source.origin.weights_sha256 != manifest.origin.weights_sha256:
        checks.append(_check("source", False, "its weights have changed; export it again"))
    return run, checks


def _find(bundle: Bundle, folder: Path, table: Path | None, threads: int | None) -> _Images:
    files = list(find_images(folder))
    if not files:
        raise InputError(f"{folder} holds no image. Give --images a folder of pictures.")
    labels = true_classes(
        folder, files, table, Classes(bundle.labels(), bundle.manifest.output.size)
    )
    read = Preprocessor(bundle.path(PREPROCESS), threads)
    return _Images(files, None if labels is None else np.array(labels), read)


def _fp32(bundle: Bundle, threads: int | None) -> Run:
    if all(variant.name != "fp32" for variant in bundle.manifest.variants):
        raise InputError(
            "New images need a reference, and this bundle has no fp32. Add --against SOURCE."
        )
    return open_backend("onnxruntime", bundle, bundle.variant("fp32"), threads).run


def _within(name: str, limit: Limit, parity: Parity) -> Check:
    return _check(name, limit.holds(parity), limit.describe(parity), parity)


def _check(name: str, passed: bool, detail: str, parity: Parity | None = None) -> Check:
    return Check(name=name, status="passed" if passed else "failed", detail=detail, parity=parity)
