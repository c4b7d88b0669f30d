import copy
import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.polynomial import Polynomial

import vit_deploy
from tests.helpers import SMALL, TRAINED, random_pixels, relative_error, small_vit, write_photos
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import Limit
from vit_deploy.compiler.cpu_int8 import round_input
from vit_deploy.compiler.fast import repair, search
from vit_deploy.compiler.fast.budget import Budget
from vit_deploy.compiler.fast.frontier import frontier
from vit_deploy.compiler.fast.harm import Harm
from vit_deploy.compiler.fast.levers import learn_levers
from vit_deploy.compiler.fast.pricing import price_cuts
from vit_deploy.compiler.fast.refit import another_view, refit
from vit_deploy.compiler.fast.timing import WITH_AVX2, Timing
from vit_deploy.compiler.objective import divergence, typical
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.compiler.quantize import quantize
from vit_deploy.compiler.rounding import INT7
from vit_deploy.compiler.samples import Samples, run_model
from vit_deploy.compiler.variants import VariantWriter
from vit_deploy.model.layers import linears
from vit_deploy.model.merging import Damper
from vit_deploy.model.rewrite import rewrite
from vit_deploy.sources.source import load_source

RANKS = {"qkv_ranks": {0: 24}, "fc1_ranks": {0: 20}, "fc2_ranks": {0: 16}}
PINNED = {"tokens": {0: 40, 2: 20}, "neurons": {0: 48}, "head_widths": {0: 8}} | RANKS
AGREEMENT = Limit(metric="agreement", value=0.95)


@pytest.fixture(scope="module")
def thumbnails(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("thumbnails"), 70, side=32)


@pytest.fixture(scope="module")
def trained(photos, trained_bundle):
    """The trained model's levers, and images that they were not learned on."""
    model, files = rewrite(load_source(TRAINED, ExportOptions()).model), sorted(photos.iterdir())
    inputs = np.stack(list(map(vit_deploy.load(trained_bundle).preprocess, files[:32])))
    levers = learn_levers(model, torch.from_numpy(inputs[16:]), "classes", 0)
    return levers, Samples("user images", inputs[:16], run_model(model, inputs[:16]))


def dampers(model):
    return [module for module in model.modules() if isinstance(module, Damper)]


def harm_of(model, samples):
    outputs = model(torch.from_numpy(samples.inputs))
    return typical(divergence(torch.from_numpy(samples.reference), outputs, "classes"))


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


def test_the_budget_holds_on_new_pictures_of_the_same_few_scenes(trained_bundle, tmp_path):
    fast, exact = (vit_deploy.load(trained_bundle, name) for name in ("int8-fast", "fp32"))
    files = sorted(write_photos(tmp_path, 150, side=256, seed=1).iterdir())
    pixels = np.stack(list(map(fast.preprocess, files)))
    assert (fast.run(pixels).argmax(1) == exact.run(pixels).argmax(1)).mean() >= 0.7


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
        ({"min_agreement": 0.8, "schedule": {"neurons": {2: 30}}}, "neurons of 30 at block 2"),
        ({"min_agreement": 0.8, "schedule": {"head_widths": {0: 16}}}, "may have 1 to 15"),
        ({"min_agreement": 0.8, "schedule": {"fc2_ranks": {0: 32}}}, "may have 1 to 31"),
    ],
)
def test_a_budget_that_cannot_be_checked_is_refused(thumbnails, tmp_path, options, message):
    with pytest.raises(vit_deploy.InputError, match=message):
        vit_deploy.export(small_vit(), tmp_path, images=thumbnails, **options)


def test_repair_brings_new_images_closer_and_leaves_the_model_alone():
    model = rewrite(small_vit())
    train, new = random_pixels(200).numpy(), random_pixels(50, seed=1).numpy()
    merging = learn_levers(model, torch.from_numpy(train), "classes", 0).pull(
        Schedule(tokens={0: 6})
    )
    samples = Samples("user images", train, run_model(model, train))
    exponents = [float(damper.exponent) for damper in dampers(merging)]
    repaired = repair.repair(merging, 0, samples, "classes", 0)
    for old, new_one, exponent in zip(dampers(merging), dampers(repaired), exponents, strict=True):
        assert old.exponent == exponent != new_one.exponent
    before, after = (
        np.var(run_model(m, new) - run_model(model, new), axis=1).mean()
        for m in (merging, repaired)
    )
    assert after < 0.9 * before


def simulated_logits(count, errors, random):
    """As with trained models, unsure images have more rivals and larger errors."""
    sureness = random.uniform(0.3, 1.5, (count, 1))
    reference = random.normal(0, 4, (count, 30)) * sureness
    noises = (random.normal(0, error, reference.shape) / sureness for error in errors)
    return reference, *(reference + noise for noise in noises)


def test_the_least_sure_images_and_a_few_others_tell_what_all_would():
    random, budget, ratios = np.random.default_rng(0), Budget(AGREEMENT, 325), []
    for _ in range(20):
        reference, outputs = simulated_logits(325, [0.04], random)  # about what the search aims at
        scored = np.union1d(np.arange(96), budget.most_telling(reference))
        assert len(scored) < 170
        some = budget.noise(reference, outputs[scored], scored)
        ratios.append(some / budget.noise(reference, outputs))
    assert 0.9 < min(ratios) <= max(ratios) < 1.1


def test_one_lucky_trial_does_not_set_how_many_answers_a_distance_changes():
    budget, random = Budget(AGREEMENT, 325), np.random.default_rng(0)
    reference, *outputs = simulated_logits(325, [0.06, 0.08, 0.1], random)
    samples = Samples("user images", np.arange(325), reference)
    finder = object.__new__(search.Search)
    finder.tune, finder.train, finder.kind = samples[:96], samples[96:], "classes"

    def rate(outputs):
        models = [SimpleNamespace(model=torch.from_numpy(each).__getitem__) for each in outputs]
        trials = [finder._trial(None, each, each.model(slice(96)).numpy()) for each in models]
        return finder._noise_for_distance(trials, budget)

    # Errors of the same size, but each widens the lead of the right answer.
    leads = np.where(reference == reference.max(1, keepdims=True), 1, -1)
    for index, own in enumerate(outputs):
        lucky = reference + leads * np.abs(own - reference)
        assert 0.5 < rate([*outputs[:index], lucky, *outputs[index + 1 :]]) / rate(outputs) < 0.9


@pytest.mark.parametrize("error", [0.05, 0.2, 0.5])
def test_the_noise_of_a_few_hundred_images_predicts_the_changed_answers_of_many(error):
    reference, outputs = simulated_logits(40000, [error], np.random.default_rng(0))
    changed = (reference.argmax(1) != outputs.argmax(1)).mean()
    parts = zip(np.split(reference, 100), np.split(outputs, 100), strict=True)
    estimates = [Budget(AGREEMENT, 325).noise(*part) for part in parts]
    assert changed < np.mean(estimates) < 1.3 * changed


@pytest.mark.parametrize(
    ("budget", "held_out", "error"),
    [(0.95, 73, 0.4), (0.95, 325, 0.2), (0.95, 2000, 0.2), (0.7, 70, 0.4)],
)
def test_an_aim_that_is_a_little_off_still_passes_96_to_99_times_in_100(budget, held_out, error):
    aim = Budget(Limit(metric="agreement", value=budget), held_out).allowed_noise
    random = np.random.default_rng(0)
    misses = random.binomial(held_out, aim * random.normal(1, error, 5000).clip(0))
    assert 0.96 < (misses <= (1 - budget) * held_out).mean() < 0.997


def test_a_gentle_schedule_that_changes_no_answer_does_not_vouch_for_a_harsh_one():
    model, pixels = rewrite(small_vit()), random_pixels(70).numpy()
    samples = Samples("user images", pixels, run_model(model, pixels))
    finder = search.Search(SimpleNamespace(model=model), samples[28:], samples[:28], "classes", 0)
    logits = samples.reference
    runner_up = np.argsort(logits.mean(0))[-2]
    margins = logits.max(1) - logits[:, runner_up]
    trials = []
    for shift in (margins[margins > 0].min() / 2, np.quantile(margins, 0.4)):
        shifted = copy.deepcopy(model)
        shifted.readout.head[0].bias[runner_up] += shift
        outputs = run_model(shifted, pixels[:28])
        trials.append(finder._trial(None, SimpleNamespace(model=shifted), outputs))
    rate = finder._noise_for_distance(trials, Budget(Limit(metric="agreement", value=0.7), 70))
    changed = (run_model(shifted, pixels).argmax(1) != logits.argmax(1)).mean()
    assert 0.2 < changed <= rate * trials[1].distance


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


@pytest.mark.parametrize("norm", ["pre", "post"])
@pytest.mark.parametrize("part", RANKS)
def test_layers_of_low_rank_are_split_at_no_cost(part, norm):
    model, new = small_vit(norm=norm), random_pixels(8, seed=1)
    attn, mlp = model.blocks[0].attn, model.blocks[0].mlp
    keep = torch.linalg.qr(torch.randn(SMALL.width, 10)).Q
    for layer in (attn.q, attn.k, attn.v, mlp.fc1):
        layer.assign(keep @ keep.T @ layer.weight, layer.bias)
    mlp.fc2.assign(mlp.fc2.weight @ keep @ keep.T, mlp.fc2.bias)
    levers = learn_levers(model, random_pixels(40), "classes", 0)
    enough, too_few = (levers.pull(Schedule(**{part: {0: rank}})) for rank in (10, 4))
    assert len(linears(enough)) == len(linears(model)) + 1
    assert relative_error(enough(new), model(new)) < 0.005
    assert relative_error(too_few(new), model(new)) > 0.02


@pytest.mark.parametrize("outlier", [False, True])
def test_a_split_layer_survives_quantization_even_with_an_outlier_token(outlier):
    model, train, new = small_vit(), random_pixels(40), random_pixels(8, seed=1)
    if outlier:  # one neuron fires for one token alone, and writes thousands
        mlp, mark = model.blocks[0].mlp, torch.nn.functional.layer_norm(torch.randn(32), [32])
        model.stem.positions[5] += 100 * mark
        model.blocks[0].norm2.reset_parameters()
        mlp.fc1.weight[:, 0], mlp.fc1.bias[0] = mark, -28
        mlp.fc2.weight[0] *= 3000
    split = learn_levers(rewrite(model), train, "classes", 0).pull(Schedule(fc2_ranks={0: 16}))
    layer = quantize(split, train, [INT7])[INT7]["blocks.0.mlp.expand"]
    read = []
    split.blocks[0].mlp.expand.register_forward_pre_hook(lambda _, x: read.extend(x))
    split(new)
    errors = (round_input(read[0], layer.input) - read[0]).norm(dim=2) / read[0].norm(dim=2)
    assert errors.mean() < 0.05
    assert (layer.input.peak is None) == outlier


def test_damping_lessens_the_harm_of_merging_before_any_repair(trained):
    levers, samples = trained
    damped, plain = (levers.pull(Schedule(tokens={4: 100, 7: 50})) for _ in range(2))
    for damper in dampers(plain):
        damper.exponent.zero_()
    assert harm_of(damped, samples) < 0.85 * harm_of(plain, samples)


def test_the_harm_of_each_size_is_near_that_of_trying_it(trained):
    levers, samples = trained[0], trained[1][:8]
    prices = price_cuts(levers, torch.from_numpy(samples.inputs), "classes")[1]
    ratios = []
    for part, by_size in prices.items():
        for size in (min(by_size), max(by_size)):
            tried = harm_of(levers.pull(Schedule(**{part: {1: size}})), samples)
            ratios.append(tried / by_size[size])
    assert max(ratios) < 6 * min(ratios)  # the prices themselves span a factor of 500


def test_a_refit_brings_new_images_closer_and_leaves_the_model_alone():
    model, train, new = rewrite(small_vit()), random_pixels(400), random_pixels(50, seed=1)
    expected, schedule = model(new), Schedule(neurons={0: 24}, head_widths={0: 8}, **RANKS)
    levers = learn_levers(model, train, "classes", 0)
    before, after = (
        (each(new) - expected).square().mean()
        for each in (levers.pull(schedule), refit(levers, schedule, train, 0))
    )
    assert after < 0.95 * before
    assert torch.equal(model(new), expected)


@pytest.mark.parametrize("shape", [(16, 16, 1), (32, 48, 3)])
def test_other_views_are_shifted_mirrored_crops_in_either_layout(shape):
    image = torch.randint(256, shape, dtype=torch.uint8)
    padded = np.pad(image.numpy(), [(8, 8), (8, 8), (0, 0)], "reflect")
    crops = np.lib.stride_tricks.sliding_window_view(padded, shape).reshape(-1, *shape)
    known = {each.tobytes() for crop in crops for each in (crop, crop[:, ::-1])}
    views = set()
    for seed in range(20):
        view, as_float = (
            another_view(each, 16, torch.Generator().manual_seed(seed))
            for each in (image, image.permute(2, 0, 1).float())
        )
        assert torch.equal(as_float.permute(1, 2, 0), view.float())
        views.add(view.numpy().tobytes())
    assert views <= known
    assert len(views) > 15


def test_no_schedule_beats_the_frontier_in_both_time_and_harm():
    merged = {0: {43: 0.02, 27: 0.2, 14: 1.5}, 1: {43: 0.004, 27: 0.03, 14: 0.2}}
    parts = {"neurons": {48: 0.003, 32: 0.04}, "head_widths": {8: 0.02}, "fc1_ranks": {2: 0.001}}
    harm = Harm(SMALL, merged, {0: parts})
    curves = {
        "attn": Polynomial([1, 0.2, 0.01]),
        "mlp": Polynomial([1, 0.5]),
        "merge": Polynomial([2]),
    }
    timing = Timing(SMALL, curves, 1, WITH_AVX2)
    options = frontier(harm, timing)
    assert {option.schedule.neurons.get(0) for option in options} == {None, 48, 32}
    for first, second in itertools.combinations(range(64, 4, -3), 2):
        alone = [harm.of(block, np.array([first, second])) for block in (0, 1)]
        for sizes in itertools.product(*([None, *each] for each in parts.values())):
            thinned = {part: {0: size} for part, size in zip(parts, sizes, strict=True) if size}
            total = alone[0][0] + alone[1][1] - alone[1][0]
            total += sum(parts[part][size[0]] for part, size in thinned.items())
            time = timing.of(Schedule(tokens={0: first, 1: second}, **thinned))
            assert not any(time < o.latency_ms - 1e-6 and total < o.harm - 1e-9 for o in options)
