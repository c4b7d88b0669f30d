"""Whether a bundle still matches the checkpoint that it was exported from."""

from collections.abc import Iterator

from vit_deploy.bundle.manifest import PROBE_INPUTS, PYTORCH_OUTPUTS
from vit_deploy.bundle.parity import compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure.checks import Check
from vit_deploy.measure.faults.locate import locate_in_bundle
from vit_deploy.measure.limits import EXACT
from vit_deploy.sources.source import Source


def check_source(bundle: Bundle, source: Source) -> Check:
    if difference := next(_differences(bundle, source), None):
        return Check.of("source", False, f"{difference}. Export it again.")
    manifest, probes = bundle.manifest, bundle.array(PROBE_INPUTS)
    parity = compare(source.run(probes), bundle.array(PYTORCH_OUTPUTS), manifest.output.kind)
    same = source.origin.weights_sha256 == manifest.origin.weights_sha256
    if same and EXACT.holds(parity):
        return Check.of("source", True, EXACT.describe(parity), parity=parity)
    detail = f"it has changed since the export: {EXACT.describe(parity)}. Export it again."
    closest = bundle.most_exact() or manifest.variants[-1]
    fault = locate_in_bundle(bundle, closest, source.model, [probes[0]])
    return Check.of("source", False, detail, parity=parity, fault=fault)


def _differences(bundle: Bundle, source: Source) -> Iterator[str]:
    """Those that leave nothing to compare block by block."""
    manifest, config = bundle.manifest, source.model.config
    if source.preprocessing != manifest.preprocessing:
        theirs, ours = source.preprocessing.describe(), manifest.preprocessing.describe()
        yield f"its preprocessing is now {theirs}; the bundle's is {ours}"
    for name in ("classes", "depth", "width", "patch_size", "pooling"):
        if getattr(config, name) != manifest.model[name]:
            yield f"its {name} is now {getattr(config, name)}, not {manifest.model[name]}"
    if source.labels and source.labels != bundle.labels() and not manifest.origin.own_class_names:
        yield "its class names have changed"
