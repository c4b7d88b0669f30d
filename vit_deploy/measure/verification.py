"""Check a bundle on this machine: its files, each variant on each backend, and new images."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from vit_deploy import progress
from vit_deploy.bundle.manifest import PREPROCESS, PROBE_INPUTS, Variant
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import (
    DamagedBundleError,
    DeviceError,
    GateError,
    InputError,
    UnavailableError,
)
from vit_deploy.extras import needs
from vit_deploy.measure.checks import Check, Expected, Fault, Status, Verification
from vit_deploy.measure.image_set import ImageSet
from vit_deploy.measure.labels import Classes
from vit_deploy.measure.limits import gate_limit
from vit_deploy.measure.recommendation import recommend_from_checks
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
from vit_deploy.runtime.loading import backends_for, open_backend
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.runtime.self_test import preprocessing_fault, probe_outputs, probe_references

if TYPE_CHECKING:
    from vit_deploy.sources.source import Source


def verify_bundle(
    bundle: PathLike,
    *,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    against: Any = None,
    require: Collection[str] = (),
    threads: int | None = None,
) -> Verification:
    try:
        opened = Bundle(bundle)
        for name in opened.manifest.files:
            opened.path(name)
    except DamagedBundleError as error:
        damage = [Check.of("files", False, str(error))]
        return Verification(source=str(bundle), checks=damage, recommendation="Do not ship this.")

    run = _Run(opened, threads)
    checks = [Check.of("files", True, f"{len(opened.manifest.files)} files match their hashes")]
    checks.append(run.check_preprocessing())
    if against is not None:
        checks.append(run.check_source(against))
    if images is not None and all(check.status == "passed" for check in checks):
        run.add_images(images, labels)
    for variant in progress.track(opened.manifest.variants, "verifying"):
        for backend in backends_for(variant):
            found = run.check_variant(variant, backend)
            checks += [check.but(variant=variant.name, backend=backend) for check in found]
    for backend in require:
        if not any(check.backend == backend and check.status != "skipped" for check in checks):
            checks.append(Check.of("required", False, f"no variant could be checked on {backend}"))
    checks = run.with_faults(checks)
    return Verification(
        source=opened.manifest.origin.describe(),
        checks=checks,
        recommendation=recommend_from_checks(opened.manifest, checks),
    )


@dataclass
class _Run:
    bundle: Bundle
    threads: int | None
    source: Source | None = None
    """Only if it is still the bundle's."""
    new: tuple[ImageSet, Expected] | None = None
    worst_inputs: dict[str, NDArray[Any]] = field(default_factory=dict)
    """For each variant that failed in ONNX Runtime."""

    def __post_init__(self) -> None:
        self.kind, self.class_names = self.bundle.manifest.output.kind, self.bundle.labels()
        self.read = Preprocessor(self.bundle.path(PREPROCESS), self.threads)

    def check_preprocessing(self) -> Check:
        fault = preprocessing_fault(self.bundle, self.read)
        return Check.of("preprocessing", not fault, fault or "gives the recorded pixels")

    def check_source(self, against: Any) -> Check:
        with needs("export", "--against"):
            from vit_deploy.measure.staleness import check_source
            from vit_deploy.sources.source import load_again

        source = load_again(against, self.bundle.manifest)
        check = check_source(self.bundle, source)
        self.source = source if check.status == "passed" else None
        return check

    def add_images(self, folder: PathLike, table: PathLike | None) -> None:
        manifest = self.bundle.manifest
        names = {variant.name for variant in manifest.variants}
        if self.source is None and ("fp32" not in names or len(names) == 1):
            raise InputError(
                "New images need a reference, and this bundle has no fp32, or nothing else to "
                "compare with it. Add --against SOURCE."
            )
        classes = Classes(self.class_names, manifest.output.size)
        images = ImageSet.find(folder, table, classes, self.read)
        reference = self.source or OnnxRuntime(
            self.bundle.graph(self.bundle.variant("fp32")), self.threads
        )
        self.new = images, images.expected(reference.run, self.kind, self.class_names)

    def check_variant(self, variant: Variant, backend_name: str) -> Iterator[Check]:
        try:
            backend = open_backend(backend_name, self.bundle, variant, self.threads)
            with contextlib.closing(backend):
                for check, worst in self._compare(variant, backend):
                    if check.status == "failed" and backend_name == OnnxRuntime.name:
                        self.worst_inputs.setdefault(variant.name, worst)
                    yield check
        except (UnavailableError, GateError, DeviceError) as error:
            status: Status = "skipped" if isinstance(error, UnavailableError) else "failed"
            yield Check(name="self-test", status=status, detail=str(error))

    def _compare(self, variant: Variant, backend: Backend) -> Iterator[tuple[Check, NDArray[Any]]]:
        """Each check, with the input that it found worst."""
        found, probes = probe_outputs(self.bundle, backend), self.bundle.array(PROBE_INPUTS)
        for name, recorded in probe_references(self.bundle, variant).items():
            expected = Expected(recorded, self.kind, self.class_names)
            yield expected.check(name, found, variant.tolerance), probes[expected.worst(found)]
        if self.new is None:
            return
        images, expected = self.new
        limit = (
            variant.gate.limit if variant.schedule else gate_limit(variant.name, self.kind, False)
        )
        is_reference = variant.name == "fp32" and self.source is None
        found = expected.outputs if is_reference else images.outputs(backend.run, variant.name)
        check = expected.check("images", found, limit)
        if is_reference and check.status == "passed":  # it fails only on NaN
            reason = "it is the reference; --against SOURCE checks it too"
            check = check.but(status="skipped", detail=reason, parity=None)
        yield check, images.read(images.files[expected.worst(found)])

    def with_faults(self, checks: list[Check]) -> list[Check]:
        """The first failure of each graph says where it goes wrong."""
        waiting, located = dict(self.worst_inputs), []
        for check in checks:
            if check.status == "failed" and check.variant in waiting:
                check = check.but(fault=self._locate(check.variant, waiting.pop(check.variant)))
            located.append(check)
        return located

    def _locate(self, name: str, worst: NDArray[Any]) -> Fault:
        try:
            with needs("report", "Naming the layer that diverges"):
                from vit_deploy.measure.faults.locate import locate_in_bundle
        except UnavailableError as error:
            return Fault(description=str(error))
        witness = self.bundle.most_exact(but=self.worst_inputs)
        reference = self.source.model if self.source else witness
        inputs = [self.bundle.array(PROBE_INPUTS)[0], worst]
        with progress.step(f"Finding where {name} diverges"):
            return locate_in_bundle(self.bundle, self.bundle.variant(name), reference, inputs)
