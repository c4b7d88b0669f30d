import itertools
import shutil

import numpy as np
import pytest
import torch
from numpy.polynomial import Polynomial

import vit_deploy
from tests.helpers import SMALL, random_pixels, relative_error, small_vit, write_photos
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import Limit
from vit_deploy.compiler.fast import repair, search
from vit_deploy.compiler.fast.budget import Budget
from vit_deploy.compiler.fast.frontier import frontier
from vit_deploy.compiler.fast.harm import Harm
from vit_deploy.compiler.fast.levers import learn_levers
from vit_deploy.compiler.fast.refit import refit
from vit_deploy.compiler.fast.timing import Timing
from vit_deploy.compiler.samples import Samples, run_model
from vit_deploy.compiler.variants import VariantWriter
from vit_deploy.model.rewrite import rewrite

PINNED = {"tokens": {0: 40, 2: 20}, "neurons": {0: 48}, "head_widths": {0: 8}}
AGREEMENT = Limit(metric="agreement", value=0.95)


@pytest.fixture(scope="module")
def thumbnails(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("thumbnails"), 70, side=32)


def test_the_fast_variant_is_the_default_and_keeps_its_promise(trained_bundle):
    model = vit_deploy.load(trained_bundle)
    variant = model.manifest.variants[0]
    assert model.variant == variant.name == "int8-fast"
    assert variant.gate.parity.images == 70
    low, high = variant.gate.interval
    assert low < variant.gate.parity.agreement <= high + 1e-9
    assert variant.gate.parity.agreement >= 0.7
    [chosen] = [candidate for candidate in model.manifest.candidates if candidate.chosen]
    assert chosen.schedule == variant.schedule
    assert len(model.manifest.candidates) > 2


def test_a_pinned_schedule_gives_the_same_weights_and_never_sees_the_held_out(
    thumbnails, tmp_path, monkeypatch
):
    seen, checked = [], []
    start, write = search.Search.__init__, VariantWriter.write_once

    def spy_search(self, graphs, train, tune, *rest):
        seen.extend([*graphs.calibration, *train.inputs, *tune.inputs])
        start(self, graphs, train, tune, *rest)

    def spy_write(self, name, graphs, samples, *rest):
        checked.extend(samples.inputs if name.endswith("-fast") else [])
        return write(self, name, graphs, samples, *rest)

    monkeypatch.setattr(search.Search, "__init__", spy_search)
    monkeypatch.setattr(VariantWriter, "write_once", spy_write)
    folder = shutil.copytree(thumbnails, tmp_path / "with copies")
    shutil.copytree(thumbnails, folder / "copies")
    options = {"min_cosine": 0.9, "schedule": PINNED, "variants": "int8-fast"}
    model = small_vit(classes=0, pooling="mean")
    first = vit_deploy.export(model, tmp_path / "first", images=folder, **options)
    assert len(checked) == 35
    assert not {image.tobytes() for image in seen} & {image.tobytes() for image in checked}
    second = vit_deploy.export(model, tmp_path / "second", images=thumbnails, **options)
    assert first.files["int8-fast.onnx"] == second.files["int8-fast.onnx"]
    assert [(v.name, v.schedule) for v in first.variants] == [("int8-fast", Schedule(**PINNED))]


def test_the_search_serves_a_gpu_only_bundle(thumbnails, tmp_path):
    options = {"images": thumbnails, "min_cosine": 0.8, "variants": "gpu-fp16-fast"}
    [variant] = vit_deploy.export(small_vit(classes=0), tmp_path, **options).variants
    assert variant.schedule
    assert variant.gate.interval[0] > 0.8


def test_a_missed_budget_ships_no_fast_variant(thumbnails, tmp_path):
    model = small_vit(classes=0, pooling="mean")
    manifest = vit_deploy.export(
        model, tmp_path, images=thumbnails, min_cosine=0.9999999, target="cpu"
    )
    assert [variant.name for variant in manifest.variants] == ["int8", "fp32"]
    assert "no schedule" in manifest.left_out["int8-fast"]
    assert not list(tmp_path.glob("*fast*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_agreement": 0.95}, "at least 146 different images.*has 70"),
        ({"min_cosine": 0.9}, "--min-agreement is for classes"),
        (
            {"min_agreement": 0.8, "schedule": {"tokens": {0: 30, 1: 40}}},
            "cannot keep 40 tokens at block 1",
        ),
        ({"min_agreement": 0.8, "schedule": {"tokens": {2: 30}}}, "blocks go from 0 to 1"),
        ({"min_agreement": 0.8, "schedule": {"neurons": {2: 30}}}, "cannot keep 30 neurons"),
        ({"min_agreement": 0.8, "schedule": {"head_widths": {0: 16}}}, "may be 1 to 15 wide"),
    ],
)
def test_a_budget_that_cannot_be_checked_is_refused(thumbnails, tmp_path, options, message):
    with pytest.raises(vit_deploy.InputError, match=message):
        vit_deploy.export(small_vit(), tmp_path, images=thumbnails, **options)


def test_repair_brings_new_images_closer():
    model = rewrite(small_vit())
    train, new = random_pixels(200).numpy(), random_pixels(50, seed=1).numpy()
    merging = learn_levers(model, torch.from_numpy(train), "classes", 0).pull(
        Schedule(tokens={0: 6})
    )
    samples = Samples("user images", train, run_model(model, train))
    repaired = repair.repair(merging, 0, samples, "classes", 0)
    before, after = (
        np.var(run_model(m, new) - run_model(model, new), axis=1).mean()
        for m in (merging, repaired)
    )
    assert after < 0.9 * before


@pytest.mark.parametrize("error", [0.05, 0.2, 0.5])
def test_the_noise_of_a_few_hundred_images_predicts_the_changed_answers_of_many(error):
    random = np.random.default_rng(0)
    reference = random.normal(0, 4, (20000, 10))
    outputs = reference + random.normal(0, error, reference.shape)
    changed = (reference.argmax(1) != outputs.argmax(1)).mean()
    estimate = Budget(AGREEMENT, 325, reference[:2000]).noise(reference[:200], outputs[:200])
    assert estimate == pytest.approx(changed, rel=0.25)


@pytest.mark.parametrize("held_out", [73, 325, 2000])
def test_an_aim_that_is_a_quarter_off_still_passes_about_39_times_in_40(held_out):
    aim = Budget(AGREEMENT, held_out, np.empty(0)).allowed_noise
    random = np.random.default_rng(0)
    misses = random.binomial(held_out, aim * random.normal(1, 0.25, 5000).clip(0))
    assert 0.94 < (misses <= 0.05 * held_out).mean() < 0.99


def test_neurons_that_are_idle_or_copies_are_dropped_at_no_cost():
    model, new = small_vit(), random_pixels(8, seed=1)
    fc1 = model.blocks[0].mlp.fc1
    fc1.weight[:, :12], fc1.bias[:12] = fc1.weight[:, 30:42].clone(), fc1.bias[30:42].clone()
    fc1.weight[:, 12:24] = 0
    levers = learn_levers(model, random_pixels(40), "classes", 0)
    thinned = levers.pull(Schedule(neurons={0: 40}))
    assert thinned.blocks[0].mlp.fc2.weight.shape == (40, SMALL.width)
    assert relative_error(thinned(new), model(new)) < 0.005
    assert relative_error(levers.pull(Schedule(neurons={0: 20}))(new), model(new)) > 0.02


def test_heads_of_low_rank_are_narrowed_at_no_cost():
    model, new = small_vit(), random_pixels(8, seed=1)
    attn = model.blocks[0].attn
    for layer in (attn.k, attn.v):
        mix = torch.block_diag(*(torch.randn(16, 6) @ torch.randn(6, 16) / 10 for _ in range(2)))
        layer.assign(layer.weight @ mix, layer.bias)
    levers = learn_levers(model, random_pixels(40), "classes", 0)
    narrow = levers.pull(Schedule(head_widths={0: 6}))
    assert narrow.blocks[0].attn.proj.weight.shape == (12, SMALL.width)
    assert relative_error(narrow(new), model(new)) < 0.005
    assert relative_error(levers.pull(Schedule(head_widths={0: 2}))(new), model(new)) > 0.02


def test_a_refit_brings_new_images_closer_and_leaves_the_model_alone():
    model, train, new = rewrite(small_vit()), random_pixels(400), random_pixels(50, seed=1)
    expected, schedule = model(new), Schedule(neurons={0: 24}, head_widths={0: 8})
    levers = learn_levers(model, train, "classes", 0)
    before, after = (
        (each(new) - expected).square().mean()
        for each in (levers.pull(schedule), refit(levers, schedule, train, 0))
    )
    assert after < 0.95 * before
    assert torch.equal(model(new), expected)


def test_no_schedule_beats_the_frontier_in_both_time_and_harm():
    merged = {0: {43: 0.02, 27: 0.2, 14: 1.5}, 1: {43: 0.004, 27: 0.03, 14: 0.2}}
    harm = Harm(SMALL, merged, {0: {64: 0, 48: 0.003, 32: 0.04}}, {0: {16: 0, 8: 0.02}})
    curves = {
        "attn": Polynomial([1, 0.2, 0.01]),
        "mlp": Polynomial([1, 0.5]),
        "merge": Polynomial([2]),
    }
    timing = Timing(SMALL, curves, 1)
    options = frontier(harm, timing)
    assert {option.schedule.neurons.get(0) for option in options} == {None, 48, 32}
    for first, second in itertools.combinations(range(64, 4, -3), 2):
        alone = [harm.of(block, np.array([first, second])) for block in (0, 1)]
        for neurons, width in itertools.product(harm.thinned[0], harm.narrowed[0]):
            total = alone[0][0] + alone[1][1] - alone[1][0]
            total += harm.thinned[0][neurons] + harm.narrowed[0][width]
            thinned = {"neurons": {0: neurons}, "head_widths": {0: width}}
            time = timing.of(Schedule(tokens={0: first, 1: second}, **thinned))
            assert not any(time < o.latency_ms - 1e-6 and total < o.harm - 1e-9 for o in options)
