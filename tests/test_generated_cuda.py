"""The CUDA code of typed models: assembled by NVIDIA's `ptxas`, run in emulation, and run on a card if there is one."""

import ctypes
import re
import shutil
import subprocess
from unittest import mock

import backends
import emulated_driver
import pytest
import torch

import acfast as ac
from acfast.compiler import cpu, driver

NVCC, PTXAS = map(shutil.which, ("nvcc", "ptxas"))
on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
emulated = pytest.mark.skipif(not backends.EMULATED, reason="built without the emulation")
as_cuda = pytest.mark.parametrize(
    "backend", sorted({*backends.NAMES} - {*ac.backend.available()}), indirect=True
)

SQUARED = "dot(grad(c), grad(c))"
MODELS = {
    "alloy": (
        ac.Model(
            {"c": "div(k*c*(1 - c)*grad(mu(c)))"},
            f"c*log(c) + (1 - c)*log(1 - c) + {SQUARED}",
            parameters={"k": 1},
        ),
        ac.Grid((61, 37), spacing=1, bc=(ac.Dirichlet(0.4, 0.6), "periodic")),
    ),
    "dendrite": (
        ac.Model(
            {"c": "mean(mu(c)) - mu(c) + sin(x - t)/9", "T": "laplace(T) + rate(c)/2"},
            f"(1 + k*cos(4*atan2(dy(c), dx(c)))/20)^2*{SQUARED}/2 + T*erf(c) + tanh(c)^k + floor(c)",
            parameters={"k": 1},
        ),
        ac.Grid((34, 3), spacing=1),
    ),
    "equilibrium": (
        ac.Model({"c": "laplace(w)"}, equilibria={"w": "k*exp(w) + w - 4*c"}, parameters={"k": 1}),
        ac.Grid((3, 4, 5), spacing=1, bc="neumann"),
    ),
}
each_model = pytest.mark.parametrize(
    ("name", "dtype"),
    [("alloy", torch.float64), ("dendrite", torch.float32), ("equilibrium", torch.float64)],
    ids=str,
)


def run_and_gradients(name, dtype=torch.float64, device="cpu"):
    """The members differ in their stiffness, and so in their steps and stages."""
    model, grid = MODELS[name]
    generator = torch.Generator().manual_seed(0)
    u0 = 0.4 + 0.2 * torch.rand(len(model.evolving), 3, *grid.shape, generator=generator, dtype=dtype)
    leaves = [x.to(device).requires_grad_() for x in (u0, torch.tensor([0.3, 1, 2], dtype=dtype))]
    starts = dict(zip(model.evolving, leaves[0], strict=True))
    run = ac.simulate(model.with_parameters(k=leaves[1]), grid, starts, 0.3, scheme="rkc2", rtol=1e-2)
    loss = run["c"].square().sum() + (0 if run.energy is None else run.energy.sum())
    return [x.detach().cpu() for x in (run["c"], *torch.autograd.grad(loss, leaves))]


def assert_alike(results, expected, tolerance):
    for a, b in zip(results, expected, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()


@as_cuda
@each_model
def test_runs_and_gradients_take_the_cuda_code_alone(name, backend, dtype):
    with backends.use("torch"):
        expected = run_and_gradients(name, dtype)
    with (
        mock.patch.object(cpu.CpuProgram, "run", side_effect=AssertionError),
        mock.patch.object(driver.Card, "_launch", autospec=True, side_effect=driver.Card._launch) as launch,
    ):
        results = run_and_gradients(name, dtype)
    assert launch.call_count > 50
    assert_alike(results, expected, 1e-9 if dtype is torch.float64 else 2e-3)


@emulated
@pytest.mark.skipif(not PTXAS, reason="needs ptxas")
@each_model
def test_ptxas_assembles_every_kernel_of_a_run_and_its_gradients(name, dtype, tmp_path):
    with backends.use(backends.EMULATED[0]):
        run_and_gradients(name, dtype)
        modules = list(dict.fromkeys(text for text, _ in emulated_driver.LIBRARY.launches))
    texts = [driver.ptx_of(module) for module in modules]
    assert len(texts) > 12
    assert not any(re.search(r"\.extern|\bcall\b|\b(ld|st)\.[bfsu]\d|\.approx|\.ftz", text) for text in texts)
    header = texts[0][: texts[0].index(".visible")]
    kernels = (
        re.sub(r"\bkernel", f"kernel{k}", text[text.index(".visible") :]) for k, text in enumerate(texts)
    )
    (tmp_path / "all.ptx").write_text(header + "".join(kernels))
    for card in ("sm_80", "sm_90"):
        command = [PTXAS, f"--gpu-name={card}", "--verbose", "--warning-as-error", "all.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert report.returncode == 0, report.stderr
        assert re.findall(r"(\d+) bytes spill stores", report.stderr) == ["0"] * len(texts)


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_the_calls_of_the_driver_are_those_that_its_header_declares(tmp_path):
    """Its macros give each name the suffix of its present version."""
    (tmp_path / "driver.c").write_text("#include <cuda.h>\n")
    header = subprocess.check_output([NVCC, "--preprocess", "driver.c"], cwd=tmp_path, text=True)
    numbers = {"unsigned int": ctypes.c_uint} | dict.fromkeys(("int", "CUdevice", "CUresult"), ctypes.c_int)
    handles = dict.fromkeys(("CUcontext", "CUmodule", "CUfunction", "CUstream"), ctypes.c_void_p)
    types = numbers | handles | dict.fromkeys(("const char *", "const void *"), ctypes.c_char_p)
    types |= {"void *": ctypes.c_void_p}

    def ctype(text):
        return types.get(text.strip()) or ctypes.POINTER(ctype(text.strip().removesuffix("*")))

    for name, prototype in driver.PROTOTYPES.items():
        parameters = re.search(rf"CUresult\s+{name}\((.*?)\);", header, re.DOTALL)[1].split(",")
        assert [ctype(re.sub(r"\w+$", "", parameter)) for parameter in parameters] == prototype


@emulated
@pytest.mark.parametrize("shape", [(1,), (9,), (700,), (190, 181), (3, 600, 600)])
def test_sums_depend_on_neither_the_order_of_the_threads_nor_the_batch(shape):
    model, grid = ac.Model({"c": "0"}, "c*mean(c^2)"), ac.Grid(shape, spacing=1)
    u, energies = torch.rand(2, *shape, dtype=torch.float64), []
    for name, fields in zip(backends.EMULATED, (u, u[1:]), strict=True):
        with backends.use(name):
            energies.append(ac.simulate(model, grid, fields, 0).energy[-1, 0].item())
    assert energies[0] == energies[1]
    assert energies[0] == pytest.approx(float(u[1].sum() * u[1].square().mean()), rel=1e-13)


@emulated
def test_members_with_different_stages_share_their_launches():
    model, grid = ac.Model({"c": "k*laplace(c)"}, parameters={"k": 1}), ac.Grid(16, spacing=1)
    u, counts, runs = torch.rand(16, dtype=torch.float64), [], []
    for k in ([90.0], [1.0, 90.0, 20.0]):
        with backends.use(backends.EMULATED[0]):
            batch = model.with_parameters(k=torch.tensor(k))
            runs.append(ac.simulate(batch, grid, u.expand(len(k), -1), 1, scheme="rkc2", dt=0.5).u)
            counts.append(len(emulated_driver.LIBRARY.launches))
    assert counts[0] == counts[1]
    assert torch.equal(runs[0][0], runs[1][1])


@emulated
def test_the_detour_by_which_cpu_tensors_reach_a_card():
    with backends.use(backends.EMULATED[0]):
        expected = run_and_gradients("alloy")
        with backends.detoured("cpu"):
            assert_alike(run_and_gradients("alloy"), expected, 0)


@emulated
def test_an_error_of_the_driver_is_raised_and_leaves_the_context():
    with (
        backends.use(backends.EMULATED[0]),
        mock.patch.object(emulated_driver.LIBRARY, "cuLaunchKernel", return_value=719),
        pytest.raises(RuntimeError, match=r"cuLaunchKernel failed with error 719: \w+"),
    ):
        run_and_gradients("alloy")
    assert not emulated_driver.LIBRARY.contexts


@pytest.mark.parametrize(
    ("version", "name", "expected"),
    [("12.8", "baseline", True), ("12.8", "torch", False), (None, "baseline", False)],
)
def test_only_nvidias_tensors_take_the_cuda_code(version, name, expected):
    with mock.patch.object(torch.version, "cuda", version), ac.backend.use(name):
        assert driver.serves(mock.Mock(is_cuda=True)) == expected
        assert not driver.serves(torch.zeros(1, device="meta"))


@on_gpu
@pytest.mark.parametrize("name", MODELS)
def test_models_run_on_the_current_stream_of_the_tensors_gpu(name):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        results = run_and_gradients(name, device=device)
    assert torch.cuda.current_device() == 0
    assert_alike(results, run_and_gradients(name), 1e-9)
