"""Measure a bundle and lay the results out as one page that opens offline."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from vit_deploy import progress
from vit_deploy.bundle.manifest import PREPROCESS, PROBE_INPUTS
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import GateError, InputError
from vit_deploy.measure import summaries
from vit_deploy.measure.benchmark import bench, per_image_ms
from vit_deploy.measure.checks import Check, Verification
from vit_deploy.measure.image_set import image_name
from vit_deploy.measure.recommendation import recommend_from_checks
from vit_deploy.measure.sweep import Sweep, batch_sizes
from vit_deploy.measure.verification import verify_bundle
from vit_deploy.reporting import charts, pictures
from vit_deploy.reporting.insides import Insides
from vit_deploy.runtime.files import find_images
from vit_deploy.runtime.preprocess import Preprocessor

_PHOTOS = 3
_MOST_CHANGES = 48
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(
    bundle: PathLike,
    output: Path,
    *,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    against: Any = None,
    batch: Sweep = (1, 2, 4, 8),
    threads: int | None = None,
    rounds: int = 7,
) -> Verification:
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is an HTML file, so {output} must end in .html.")
    sizes = batch_sizes(batch)
    output.parent.mkdir(parents=True, exist_ok=True)
    result = verify_bundle(bundle, images=images, labels=labels, against=against, threads=threads)
    sections = {}
    if any(check.variant for check in result.checks):  # a damaged bundle is not run
        opened = Bundle(bundle)
        try:
            sections = _measure(opened, result, images, sizes, threads, rounds)
        except GateError as error:  # an engine that failed its probes
            progress.say(f"Nothing was timed: {error}")
        times = per_image_ms(sections["timing"].results) if sections else None
        advice = recommend_from_checks(opened.manifest, result.checks, times)
        result = result.model_copy(update={"recommendation": advice})
    page = _TEMPLATES.get_template("report.html").render(
        result=result, measured=sections, summaries=summaries
    )
    output.write_text(page, encoding="utf-8", errors="replace")
    return result


def _measure(
    bundle: Bundle,
    result: Verification,
    images: PathLike | None,
    sizes: list[int],
    threads: int | None,
    rounds: int,
) -> dict[str, Any]:
    manifest, read = bundle.manifest, Preprocessor(bundle.path(PREPROCESS), threads)
    names = [variant.name for variant in manifest.variants]
    timing = bench(bundle.folder, batch=sizes, threads=threads, rounds=rounds, variants=names)
    if images is None:
        photos = {f"probe {n}": each for n, each in enumerate(bundle.array(PROBE_INPUTS)[:_PHOTOS])}
    else:
        files = islice(find_images(Path(images)), _PHOTOS)
        photos = {image_name(Path(images), file): read(file) for file in files}
    with progress.step("Looking inside the graphs"):
        insides = Insides(bundle, list(photos.values()))
    # The last check of each variant, on the backend that was timed, has the most telling images.
    timed = {row.variant: row.backend for row in timing.results}
    quality = {
        c.variant: c
        for c in result.checks
        if c.variant and c.parity and timed.get(c.variant) in (None, c.backend)
    }
    return {
        "manifest": manifest,
        "timing": timing,
        "on_images": any(check.name == "images" for check in result.checks),
        "trade_off": charts.trade_off(manifest, per_image_ms(timing.results), quality),
        "latency": charts.latency_by_batch(timing.results),
        "block_errors": charts.error_by_block(insides.block_errors),
        "changes": [
            (check, list(_changes(bundle, check, images, read)))
            for check in quality.values()
            if check.changed
        ],
        "photos": [
            (name, pictures.views(pictures.as_rgb(photo, manifest), manifest, attention, merges))
            for (name, photo), attention, merges in zip(
                photos.items(), insides.attention, insides.merges, strict=True
            )
        ],
    }


def _changes(
    bundle: Bundle, check: Check, images: PathLike | None, read: Preprocessor
) -> Iterator[tuple[Any, str]]:
    files = list(find_images(Path(images))) if images and check.name == "images" else None
    for change in check.changed[:_MOST_CHANGES]:
        image: NDArray[Any] = (
            read(files[change.index]) if files else bundle.array(PROBE_INPUTS)[change.index]
        )
        yield change, pictures.thumbnail(pictures.as_rgb(image, bundle.manifest))
