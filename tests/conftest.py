import backends
import hypothesis
import pytest
import torch

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="emulate CUDA in both thread orders for each dtype"
    )


def pytest_collection_modifyitems(config, items):
    """The emulation is slow, so by default each thread order takes one dtype."""
    spare = [("emulated-forward", torch.float32), ("emulated-reversed", torch.float64)]
    if not config.getoption("exhaustive"):
        parameters = [getattr(item, "callspec", None) and item.callspec.params for item in items]
        items[:] = [
            item
            for item, p in zip(items, parameters, strict=True)
            if not (p and (p.get("backend"), p.get("dtype")) in spare)
        ]


@pytest.fixture(params=backends.NAMES)
def backend(request):
    """Runs a test on every instruction set that this machine has, on the CUDA kernels, and in plain torch."""
    with backends.use(request.param):
        yield request.param


@pytest.fixture(params=backends.CPU_KERNELS)
def kernels(request):
    """Runs a test on every instruction set that this machine has."""
    with backends.use(request.param):
        yield request.param


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
