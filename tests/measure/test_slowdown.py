"""The gate's statistics, on made-up timings. benchmarks/latency_gate.py tries it on real ones."""

import json
from functools import partial

import numpy as np
import pytest
from scipy import stats

from tests.helpers import edit_json
from vit_deploy.measure import latency, slowdown
from vit_deploy.testing import assert_no_slowdown


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(slowdown, "take_turns", partial(latency.take_turns, turn=0, pause=0))


def verdicts(factor, noise):
    random = np.random.default_rng(0)

    def timer(scale):  # one run in ten is disturbed
        return lambda: scale * random.lognormal(0, noise) * (3 if random.random() < 0.1 else 1)

    return {slowdown.judge_timers(timer(factor), timer(1), 0.1, 15)["verdict"] for _ in range(40)}


def test_only_a_difference_beyond_the_noise_fails():
    assert verdicts(1, 0.05) == {"passed"}
    assert verdicts(1.25, 0.05) == {"slower"}
    assert verdicts(1.02, 0.5) <= {"passed", "unclear"}


@pytest.mark.parametrize("count", [12, 15, 90])
def test_the_interval_is_the_narrowest_that_covers_99_in_100(count):
    low, high = slowdown.median_interval(range(count))
    assert high == count - 1 - low
    assert stats.binom.cdf(low, count, 0.5) <= 0.005 < stats.binom.cdf(low + 1, count, 0.5)


def test_a_bundle_that_lost_its_fastest_variant_fails(bundle, small_bundle, cli, monkeypatch):
    seconds = {"int8": 1.0, "fp32": 2.0}
    monkeypatch.setattr(slowdown, "model_timer", lambda model, *_: lambda: seconds[model.variant])
    assert len(assert_no_slowdown(bundle, small_bundle, batch=[1, 2], threads=[1, 2]).pairs) == 8
    edit_json(bundle / "manifest.json", lambda manifest: manifest["variants"].pop(0))
    outcome = cli("bench", bundle, "--baseline", small_bundle, "--json", "-")
    assert outcome.code == 1
    pairs = json.loads(outcome.out)["pairs"]
    assert [(p["baseline_variant"], p["slowdown"]) for p in pairs] == [("int8", 1), ("fp32", 0)]
    assert cli("bench", bundle, "--baseline", small_bundle, "--max-slowdown", "101%").code == 0
    with pytest.raises(AssertionError, match=r"\+100.0%"):
        assert_no_slowdown(bundle, small_bundle)


def test_an_ambiguous_limit_is_refused(small_bundle, cli):
    outcome = cli("bench", small_bundle, "--baseline", small_bundle, "--max-slowdown", "10")
    assert outcome.code == 2
    assert "10%" in outcome.err
