"""Threads, forks, signals and memory."""

import concurrent.futures
import os
import subprocess
import sys
import textwrap
import threading
from unittest import mock

import backends
import oracle
import pytest
import torch

import acfast as ac
from acfast import ops

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
import multiprocessing, os, re, signal, threading, torch
import acfast as ac
from acfast import ops
torch.set_num_threads(2)

def memory(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

def peak_growth(call):
    open("/proc/self/clear_refs", "w").write("5")
    before = memory("VmRSS")
    call()
    return memory("VmHWM") - before
"""


@pytest.fixture
def python(tmp_path):
    """Runs code in a process of its own, and returns what it prints."""

    def run(code, **environment):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=300, cwd=tmp_path, env=os.environ | environment
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize("shape", [(200, 300), (3, 100_001), (37, 20, 21), (3, 301, 700), (1, 70, 71, 72)])
def test_results_do_not_depend_on_the_thread_count(shape, kernels, threads):
    grid = oracle.rotations(shape[1:])[0]
    u = oracle.field(grid, shape[0], dtype=torch.float32)
    bands = u, u + 4, -u

    def everything():
        results = [ops.energy(u, grid, 0.3), ops.gradient(u, grid), ops.tridiagonal_solve(*bands, u)]
        results.append(ops.transform(u, grid))
        for value in (0.05, 1.0, 5.0, 500.0):
            leaves = u.clone().requires_grad_(), torch.full(shape[:1], value, requires_grad=True)
            results.append(ops.imex_step(leaves[0], grid, leaves[1], 0.1, 3))
            results += torch.autograd.grad(results[-1], leaves, u)
        return results

    threads(1)
    expected = everything()
    for count in (2, 3, 7):
        threads(count)
        assert all(map(torch.equal, everything(), expected))


def test_python_threads_get_their_own_answers():
    def job(n):
        grid = ac.Grid((n, 3 * n), spacing=1)
        return ops.imex_step(ac.initial.noise(grid, seed=n), grid, 4.0, 0.1, 5)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(job, range(50, 90)), map(job, range(50, 90))))


def test_a_kernel_releases_the_gil():
    u, started = torch.zeros(64, 256), threading.Event()
    grid, interval = ac.Grid(256), sys.getswitchinterval()
    worker = threading.Thread(target=lambda: (started.set(), ops.imex_step(u, grid, 0.01, 0.01, 400_000)))
    sys.setswitchinterval(1000)  # this thread now runs again only if the worker lets it
    try:
        worker.start()
        started.wait()
        assert worker.is_alive()
    finally:
        sys.setswitchinterval(interval)
        worker.join()


def test_no_thread_goes_on_flushing_subnormals(python):
    """The kernels start the threads here: first of all, when the count grows, and after a fork."""
    code = """
        import numpy as np
        u, tiny = np.ones((64, 4096), np.float32), torch.from_numpy(np.full(400_000, 1e-40, np.float32))
        def lost(threads):
            torch.set_num_threads(threads)
            ops.laplacian(u, ac.Grid(4096))
            return int(((tiny * 1.0).view(torch.int32) == 0).sum())
        print(lost(2), lost(4))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(lost, [2]), lost(2))
    """
    assert python(code).split() == ["0"] * 4


def test_a_signal_handler_that_runs_during_a_call_has_subnormals(python):
    code = """
        def handler(*_, tiny=1e-310):
            raise InterruptedError((tiny * 0.5).hex())
        signal.signal(signal.SIGALRM, handler)
        for shape in [(1, 8), (64, 256)]:
            u, grid, step = torch.rand(shape), ac.Grid(shape[1:]), ops.imex_step
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                step(u, grid, 0.01, 0.01, 10**13)
            except InterruptedError as error:
                print(error)
    """
    assert python(code).split() == [(1e-310 * 0.5).hex()] * 2


def test_a_forked_child_can_run_threads_too(python):
    code = """
        u, grid = torch.rand(256, 1024), ac.Grid(1024)
        def job(_):
            return ops.imex_step(u, grid, 0.01, 0.1, 10).numpy().tobytes()
        expected = job(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(job, range(2)) == [expected] * 2
        loader = torch.utils.data.DataLoader(range(2), num_workers=2, collate_fn=job, multiprocessing_context="fork")
        print(list(loader) == [expected] * 2 and job(0) == expected)
    """
    assert python(code) == "True\n"


def test_ctrl_c_stops_a_call_that_would_take_days(python):
    code = """
        for shape in [(1, 8), (64, 256), (1, 10**6), (3, 200, 200), (32, 8, 8), (1, 40, 40, 40)]:
            u, grid = torch.rand(shape), ac.Grid(shape[1:])
            step = ops.imex_step
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                step(u, grid, 0.01, 0.01, 10**13)
            except KeyboardInterrupt:
                print(bool(step(u, grid, 0.01, 0.01, 2).isfinite().all()))
    """
    assert python(code) == "True\n" * 6


def test_kernels_are_offered_only_for_memory_that_they_can_take(kernels):
    u, offered = torch.zeros(3, 4), []

    def ask(x):
        offered.append(ac.backend.kernels_for(x))
        return x + 1

    assert ac.backend.kernels_for(u).__name__ == f"acfast_kernels.{kernels}.kernels"
    assert ac.backend.kernels_for(u.clone().requires_grad_()) is ac.backend.kernels_for(u.T)
    for other in (u.to("meta"), u.to_sparse(), torch.nn.Parameter(u), u.cfloat().conj().imag):
        offered.append(ac.backend.kernels_for(other))
    torch.func.vmap(ask)(u)
    torch.func.jvp(ask, (u,), (u,))
    with mock.patch.object(ac.backend, "_cpu_kernels", backends.Detour("cpu")):
        with ac.backend.use("torch"):
            ask(u)
        ask(u)
    assert offered == [None] * 8


def test_the_environment_chooses_the_back_end(python):
    assert python("print(ac.backend.current())", ACFAST_BACKEND="baseline") == "baseline\n"


@on_linux
def test_a_run_holds_at_most_two_copies_beyond_its_frames(python):
    code = """
        ac.simulate(ac.AllenCahn(0.1), ac.Grid(8), torch.rand(8), 1, dt=0.1, scheme='imex-euler')
        for shape in [(65536, 256), (1, 2**24), (1, 4096, 4096), (2, 200, 200, 200)]:
            u, grid = torch.rand(shape), ac.Grid(shape[1:], spacing=1)
            for eps in (0.1, 5.0):
                options = dict(dt=0.1, scheme='imex-euler', save_every=0.3)
                growth = peak_growth(lambda: ac.simulate(ac.AllenCahn(eps), grid, u, 0.6, **options))
                print(growth / u.nbytes - 3)
    """
    assert max(map(float, python(code).split())) < 1.5


@on_linux
def test_a_long_backward_pass_stays_small(python):
    code = """
        u, grid = torch.rand(256, 256, requires_grad=True), ac.Grid((256, 256))
        print(peak_growth(lambda: ops.imex_step(u, grid, 0.005, 0.001, 10_000).sum().backward()))
    """
    assert int(python(code)) < 100e6


@on_linux
def test_plans_for_ever_new_shapes_do_not_pile_up(python):
    code = """
        def solve(sizes):
            for n in sizes:
                ops.resolvent(torch.zeros(2, n), ac.Grid((2, n)), 1.0)
        solve(range(4100, 4000, -1))
        print(peak_growth(lambda: solve(range(4000, 3000, -1))))
    """
    assert int(python(code)) < 20e6  # a thousand plans would take 200 MB


@on_linux
def test_nor_do_those_of_long_lines(python):
    code = """
        def transform(multiples):
            for k in multiples:
                ops.transform(torch.zeros(k << 16, dtype=torch.float64), ac.Grid(k << 16))
        transform([32, 30])
        print(peak_growth(lambda: transform(range(28, 20, -1))))
    """
    assert int(python(code)) < 50e6  # eight plans would take 100 MB
