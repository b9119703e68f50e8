"""acfast beside each peer that can do the same job, after checking that they agree."""

import numpy as np
import pytest
import torch
from cases import CASES, acfast_call, arguments_for
from peers import PEERS


def contests():
    for case in CASES:
        tiny = type(case)(case.job, (1, *[4] * (len(case.shape) - 1)), 0)
        u, arguments = arguments_for(tiny)
        for name in ("acfast", *(name for name, make in PEERS[case.job].items() if make(u, *arguments))):
            yield pytest.param(case, name, id=f"{case}-{name}")


@pytest.mark.parametrize(("case", "name"), list(contests()))
def test_throughput(case, name, contest):
    u, arguments = arguments_for(case)
    ours = acfast_call(case, u, arguments)
    call = ours if name == "acfast" else PEERS[case.job][name](u, *arguments)
    expected = np.asarray(ours())
    tolerance = 3e-4 if case.dtype == "float32" else 1e-11
    np.testing.assert_allclose(np.asarray(call()), expected, rtol=0, atol=tolerance * np.abs(expected).max())
    contest(str(case), name, call, case.work, case.goal)


@pytest.mark.parametrize("points", [2**18, 2**24])
def test_copy_bandwidth(points, contest):
    """What no operator with one read and one write for each point can beat."""
    u, out = torch.rand(2, points)
    contest(f"copy-{points}-float32", "torch", lambda: out.copy_(u), points)
