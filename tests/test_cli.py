import math
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import termios
import time

import numpy as np
import pytest
import torch
from PIL import Image

import acfast as ac
from acfast import cli
from acfast.cli import _options, main
from acfast.data.families import FAMILIES

RUN = "simulate --shape 12 8 --eps 0.1 --dt 0.1 --t-end 1"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulated(flags):
    assert main(shlex.split(f"simulate --out run.h5 --overwrite {flags}")) == 0
    return ac.load("run.h5")


def complaint(command, capsys):
    try:
        assert main(shlex.split(command)) == 1
    except SystemExit as stop:
        assert stop.code == 2  # noqa: PT017
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("family", ["noise", "smooth", "droplets"])
def test_simulate_writes_what_python_computes(family, tmp_path, capsys):
    flags = "--bounds -1 2 0 1 --bc periodic dirichlet:-1:1 --mobility 2 --batch 3 --seed 4 --save-every 0.5"
    assert (
        main([*f"{RUN} {flags} --dtype float64 --initial {family} --out".split(), str(tmp_path / "run.h5")])
        == 0
    )
    grid = ac.Grid((12, 8), [(-1, 2), (0, 1)], ["periodic", ac.Dirichlet(-1, 1)])
    u0 = getattr(ac.initial, family)(
        grid, 3, 4, dtype=torch.float64, **({"eps": 0.1} if family == "droplets" else {})
    )
    expected = ac.simulate(ac.AllenCahn(0.1, 2), grid, u0, 1, dt=0.1, save_every=0.5)
    assert torch.equal(ac.load(tmp_path / "run.h5").u, expected.u)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dt 5", "largest stable step"),
        ("--device gpu", "cannot be used here"),
        ("--bc open", "bc must be"),
        ("--bc dirichlet:1", "dirichlet:LOW:HIGH"),
        ("--bounds 0 1 2", "bounds must be a pair"),
        ("--shape 100000 100000", "smaller grid"),
        ("--out missing/run.h5", "No such folder"),
        ("--out taken.h5", "The file exists"),
        ("--out .", "folder"),
        ("--eps one", "invalid float value"),
        ("--eps 0.1 0.2 --batch 3", "--eps has 2 and --batch has 3"),
        ("--scheme rk4", "scheme must be one of"),
        ("--save-every 1e-12", "raise save_every"),
        ("--equation cahn-hilliard --conserve", "only for allen-cahn"),
        ("--potential flory-huggins:1", "flory-huggins:THETA:THETA_C"),
        ("--source z", "no such axis"),
        ("--initial nois", "also takes a file, or noise"),
        ("--initial noise:size=2", "it has amplitude, mean"),
        ("--initial droplets:count=2.5", "must be an integer"),
        ("--initial 1/x", "NaN or infinite"),
        ("--initial absent.npy", "absent.npy: No such file"),
        ("--initial taken.h5", "not an HDF5 file"),
        ("--resume taken.h5", "not an HDF5 file"),
        ("--threshold 3", "only for an --initial that is a file"),
    ],
)
def test_a_mistake_gives_one_line_and_loses_nothing(flags, message, tmp_path, capsys):
    (tmp_path / "taken.h5").write_text("precious")
    assert message in complaint(f"{RUN} --out run.h5 {flags}", capsys)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("flags", "equation", "options"),
    [
        ("--equation cahn-hilliard --mobility 0.01", ac.CahnHilliard(0.2, 0.01), {}),
        ("--conserve --rtol 1e-3", ac.AllenCahn(0.2, conserve=True), {"rtol": 1e-3}),
        ("--potential flory-huggins:1:2", ac.AllenCahn(0.2, 1, ac.FloryHuggins(1, 2)), {}),
        ("--potential double-well:0:1:0.1", ac.AllenCahn(0.2, 1, ac.DoubleWell((0, 1), 0.1)), {}),
        ("--potential polynomial:0:-1e-1:1", ac.AllenCahn(0.2, 1, ac.Polynomial([0, -0.1, 1])), {}),
        ("--potential (u^2-1)^2/4", ac.AllenCahn(0.2), {}),
        ("--source -t*x --t-start 0.1", ac.AllenCahn(0.2, source=lambda t, x: -t * x), {"t_start": 0.1}),
        (
            "--mobility 1 2 --scheme ars222 --dt 0.1",
            ac.AllenCahn(0.2, [1, 2]),
            {"scheme": "ars222", "dt": 0.1},
        ),
    ],
)
def test_flags_reach_all_of_simulate(flags, equation, options):
    run = simulated(
        f"--shape 16 --spacing 0.125 --spectral --eps 0.2 --initial sin(pi*x)/2 --t-end 0.3 {flags}"
    )
    grid = ac.Grid(16, spacing=0.125, spectral=True)
    u0 = (torch.sin(math.pi * grid.points(0)) / 2).float().expand(*np.shape(equation.mobility), 16)
    assert run.grid == grid
    torch.testing.assert_close(run.u, ac.simulate(equation, grid, u0, 0.3, **options).u, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "ndim"),
    [("", 2), ("--ndim 3", 3), ("--initial x", 1), ("--initial x*z", 3), ("--bounds 0 3 0 1", 2)],
)
def test_with_no_shape_the_grid_resolves_eps(flags, ndim):
    grid = simulated(f"--eps 0.05 --t-end 0 {flags}").grid
    assert grid.ndim == ndim
    assert all(0.05 / 4 < dx <= 0.05 for dx in grid.spacing)


def test_a_family_is_fitted_to_the_potential_unless_its_mean_is_given():
    flags = "--shape 64 --eps 0.02 --potential double-well:0.3:0.7:0.01 --t-end 0 --initial"
    u = simulated(f"{flags} droplets:count=1,radius=0.2:0.3").u
    assert (u.min(), u.max()) == pytest.approx((0.3, 0.7), abs=1e-3)
    assert simulated(f"{flags} noise:mean=0.4,amplitude=0").u.unique().tolist() == pytest.approx([0.4])


def test_the_grid_comes_from_the_file(capsys):
    values = np.random.default_rng(0).uniform(-1, 1, (5, 8, 3))
    np.save("a b.npy", values)
    flags = "--eps 0.5 --t-end 0 --dtype float64 --initial 'a b.npy'"
    assert "--ndim 1, 2 or 3" in complaint(f"simulate --out run.h5 {flags}", capsys)
    assert "contradicts --shape" in complaint(f"simulate --out run.h5 {flags} --shape 3 8", capsys)
    assert simulated(f"{flags} --ndim 3").grid.shape == (5, 8, 3)
    run = simulated(f"{flags} --shape 8 3 --bc neumann --conserve")
    assert np.array_equal(run.u[:, 0], values)

    again = simulated("--initial run.h5 --mobility 3 --t-end 0")
    assert (again.grid, again.equation) == (run.grid, ac.AllenCahn(0.5, 3, conserve=True))
    assert torch.equal(again.u, run.u)

    Image.fromarray(np.eye(4, 8, dtype=bool)).save("wide.PNG")
    assert simulated("--eps 0.5 --t-end 0 --initial wide.PNG").grid == ac.Grid((8, 4), [(0, 1), (0, 0.5)])


def test_a_source_in_terms_of_eps_follows_it():
    simulated("--shape 8 --eps 0.2 --source eps*x --t-end 0")
    assert main(["simulate", "--resume", "run.h5", "--source", "eps*x", "--t-end", "0.1"]) == 0
    source = simulated("--initial run.h5 --eps 0.5 --t-end 0").equation.source
    assert source(0.0, torch.tensor(3.0)) == 1.5


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    open("a.mat", "w").close()
    assert "extra 'matlab'" in complaint(f"{RUN} --initial a.mat --out run.h5", capsys)


def test_resume_takes_the_same_flags_or_none_and_refuses_others(capsys):
    flags = "--shape 12 8 --eps 0.2 0.3 --scheme imex-euler --dt 0.125 --save-every 0.25 --seed 3"
    whole = simulated(f"{flags} --t-end 1.5")
    simulated(f"{flags} --t-end 0.5")
    for other in ("--eps 0.2 0.4", "--dt 0.1", "--bc neumann", "--seed 4", "--scheme auto"):
        assert "other settings" in complaint(f"simulate --resume run.h5 --t-end 1 {other}", capsys)
    assert main(f"simulate {flags} --t-end 1 --out run.h5 --resume".split()) == 0
    assert main(["simulate", "--resume", "run.h5", "--t-end", "1.5"]) == 0
    assert torch.equal(ac.load("run.h5").u, whole.u)
    assert "already reaches t = 1.5" in complaint("simulate --resume run.h5 --t-end 1", capsys)


def test_a_terminal_shows_progress_and_ctrl_c_leaves_a_readable_file():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    flags = "--shape 64 --eps 0.05 --dt 0.01 --t-end 1000 --save-every 0.01 --out run.h5"
    command = [sys.executable, "-m", "acfast", "simulate", *flags.split()]
    with subprocess.Popen(
        command, stderr=terminal, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        while not os.path.exists("run.h5") or len(ac.load("run.h5", members=slice(0)).t) < 2:
            assert process.poll() is None
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output:
        shown = output.read(2**16).decode()
    assert re.search(r"%\|.*<\d\d:\d\d\]", shown)
    assert f"holds the run up to t = {ac.load('run.h5').t[-1]:g}; continue with" in shown


@pytest.mark.parametrize(
    "command", ["simulate", "dataset", "plot", "steady", "train", "rollout", "reproduce"]
)
def test_the_examples_in_the_help_parse(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    examples = re.findall(rf"(?m)^  .*acfast ({command} .*)", capsys.readouterr().out.replace("\\\n", " "))
    assert examples
    assert all(cli._parser().parse_args(shlex.split(example)).command == command for example in examples)


def test_the_help_names_every_family_and_scheme(capsys):
    with pytest.raises(SystemExit):
        main(["simulate", "--help"])
    assert set(re.findall(r"\w+", _options.FAMILIES)) - {"or"} == set(FAMILIES)
    text = "".join(capsys.readouterr().out.split())
    assert all(scheme in text for scheme in ac.solvers.SCHEMES)


def test_info(capsys):
    assert main(["info"]) == 0
    report = capsys.readouterr().out
    assert f"instruction set: {ac.backend.current()}" in report
    assert f"threads: {torch.get_num_threads()}" in report
    assert "CUDA: " in report


def test_help_does_not_import_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "acfast", "simulate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert "examples:" in result.stdout
    assert not re.search(r"torch|numpy", result.stderr)
