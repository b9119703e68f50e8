"""How the step's rate holds up at awkward sizes, out of cache, and across threads."""

import pytest
import torch
from cases import Case, acfast_call, arguments_for

SIZES = {
    2: [512, 509, 1024, 1019, 4096],
    3: [64, 67, 108, 107, 128, 131, 384],
}


@pytest.mark.parametrize("r", [0.1, 2])
@pytest.mark.parametrize(("ndim", "n"), [(ndim, n) for ndim, sizes in SIZES.items() for n in sizes])
def test_sizes(ndim, n, r, contest):
    case = Case("imex", (1, *[n] * ndim), None, r)
    contest(f"sizes-{ndim}d-r{r}", f"n={n}:", acfast_call(case, *arguments_for(case)), case.work)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("r", [0.1, 2])
@pytest.mark.parametrize(
    "shape", [(1024, 256), (256, 32, 32), (1, 512, 512), (1, 2048, 2048), (1, 128, 128, 128)], ids=str
)
def test_threads(shape, r, threads, contest):
    case, before = Case("imex", shape, None, r), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        contest(f"threads-{case}", f"{threads}:", acfast_call(case, *arguments_for(case)), case.work)
    finally:
        torch.set_num_threads(before)
