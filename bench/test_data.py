"""The goals of data sets and of the command line: memory, overlap of writing with solving, and a quick `--help`."""

import concurrent.futures
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time

import pytest
import torch

import acfast as ac
from acfast.data.plan import Plan

USUAL = "dataset --shape 64 64 --eps 0.02 --t-end 10 --save-every 1 --seed 0"
EULER = {"scheme": "imex-euler", "dt": 0.02}

# name: equation, grid, count, t_end, options. They run from bound by solving to bound by writing.
SETS = {
    "usual": (ac.AllenCahn(0.02), ac.Grid((64, 64)), 1000, 10, {"save_every": 1}),
    "lines": (ac.AllenCahn(0.01), ac.Grid(256), 8192, 10, {"save_every": 0.1}),
    "volumes": (ac.AllenCahn(0.04), ac.Grid((32, 32, 32), bc="neumann"), 128, 10, {"save_every": 0.25}),
    "spinodal-short": (ac.CahnHilliard(0.02), ac.Grid((64, 64)), 256, 0.01, {"save_every": 0.0002}),
    "spinodal-long": (ac.CahnHilliard(0.02), ac.Grid((64, 64)), 1024, 0.01, {"save_every": 0.0002}),
    "euler-10-steps": (ac.AllenCahn(0.02), ac.Grid((64, 64)), 1024, 10, {"save_every": 0.2, **EULER}),
    "euler-1-step": (ac.AllenCahn(0.02), ac.Grid((64, 64)), 1024, 1, {"save_every": 0.02, **EULER}),
}


@pytest.fixture
def report(capsys, tmp_path):
    def line(text):
        with capsys.disabled():
            print(f"\n{text}", end="")

    yield line
    shutil.rmtree(tmp_path)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def solve_only(equation, grid, count, t_end, options):
    """The same chunks on the same threads, with no statistics, copies or files."""
    mix, cpu = ("noise", "smooth", "droplets"), torch.device("cpu")
    plan = Plan(equation, grid, count, t_end, mix, None, None, 0, torch.float32, cpu, **options)
    chunks = itertools.chain(*map(plan.chunks, plan.splits["all"]))
    threads = torch.get_num_threads()
    with concurrent.futures.ThreadPoolExecutor(
        threads, initializer=torch.set_num_threads, initargs=(1,)
    ) as pool:
        list(pool.map(lambda chunk: sum(1 for _ in plan.solve(chunk)), chunks))
    torch.set_num_threads(threads)


def write_only(folder, sizes):
    """As many bytes in as many files, from one buffer, and synced like shards."""
    folder.mkdir()
    data = memoryview(os.urandom(2**20) * 16)
    for number, size in enumerate(sizes):
        with open(folder / str(number), "wb") as file:
            for start in range(0, size, len(data)):
                file.write(data[: size - start])
            os.fsync(file)


@pytest.mark.parametrize("name", SETS)
def test_writing_overlaps_solving(name, tmp_path, report):
    *problem, options = SETS[name]

    ac.data.generate(tmp_path / "warm-up", *problem[:2], 1, 0, progress=False)

    def one_round():
        whole = seconds(lambda: ac.data.generate(tmp_path / "set", *problem, progress=False, **options))
        sizes = [path.stat().st_size for path in (tmp_path / "set").iterdir()]
        shutil.rmtree(tmp_path / "set")
        writing = seconds(lambda: write_only(tmp_path / "set", sizes))
        shutil.rmtree(tmp_path / "set")
        return whole, seconds(lambda: solve_only(*problem, options)), writing, sum(sizes)

    whole, solving, writing, size = map(statistics.median, zip(*(one_round() for _ in range(3)), strict=True))
    report(
        f"{name}: {size / 1e6:.0f} MB in {whole:.2f} s; solving {solving:.2f} s, writing {writing:.2f} s; "
        f"{whole / max(solving, writing):.2f}x the slower (goal 1.3x)"
    )


@pytest.mark.parametrize("count", [1000, 10000])
def test_memory(count, tmp_path, report):
    command = [sys.executable, "-m", "acfast", *USUAL.split(), "--count", str(count), "--out", str(tmp_path)]
    # A child starts with its parent's peak, so a small process comes between.
    watch = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    started = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", watch, *command]).split()[-1]) * 1024 / 1e6
    report(
        f"{count} members: {time.perf_counter() - started:.1f} s, and at most {peak:.0f} MB (goal 1000 MB)"
    )


def test_help(report):
    command = [sys.executable, "-m", "acfast", "simulate", "--help"]
    times = [seconds(lambda: subprocess.run(command, capture_output=True, check=True)) for _ in range(9)]
    report(f"--help: {statistics.median(times):.3f} s (goal 0.3 s)")


def test_windows(tmp_path, report):
    from the_well.data import WellDataset

    ac.data.generate(tmp_path, ac.AllenCahn(0.02), ac.Grid((64, 64)), 256, 1, save_every=0.1, progress=False)
    readers = {"acfast": ac.data.Windows(tmp_path), "the_well": WellDataset(path=str(tmp_path))}
    order = torch.randperm(2560)[:500].tolist()
    rates = {name: len(order) / seconds(lambda r=r: [r[i] for i in order]) for name, r in readers.items()}
    report("windows a second: " + ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
