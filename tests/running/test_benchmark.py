"""The benchmark's workloads compute what their hand-written twins do."""

import pytest

from tests.bench.compare import require_same_numbers, set_up, workload


@pytest.mark.parametrize("name", ["autoencoder", "digits", "primitives", "transformer"])
def test_a_workload_agrees_with_plain_pytorch(name):
    modules, batches = set_up(work := workload(name))
    require_same_numbers(work, modules, batches[0])
