from typing import get_args

import numpy as np
import pytest
import torch
from scipy import stats

from vit_deploy.bundle.parity import Limit, Metric, compare
from vit_deploy.measure.gates import wilson_interval


def test_the_metrics_equal_torchs():
    reference, outputs = torch.randn(2, 30, 6, generator=torch.Generator().manual_seed(0))
    parity = compare(reference.numpy(), outputs.numpy(), "classes")
    kl = torch.nn.functional.kl_div(
        outputs.log_softmax(1), reference.softmax(1), reduction="batchmean"
    )
    assert parity.kl == pytest.approx(kl.item(), rel=1e-5)
    assert parity.worst_cosine == pytest.approx(
        torch.cosine_similarity(reference, outputs).min().item()
    )
    assert compare(reference.numpy(), outputs.numpy(), "regression").kl is None


@pytest.mark.parametrize("metric", get_args(Metric))
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_no_limit_passes_nan(metric, fault):
    reference = np.array([[5.0, 1], [5, 1]])
    limit = Limit(metric=metric, value=0.1)
    assert limit.holds(compare(reference, reference, "classes"))
    assert not limit.holds(compare(reference, np.array([[fault, 1], [5, 1]]), "classes"))


@pytest.mark.parametrize(("hits", "count"), [(313, 325), (73, 73), (1, 10)])
def test_the_interval_equals_scipys(hits, count):
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert wilson_interval(hits / count, count) == pytest.approx(tuple(expected))
