import os
import pty
import subprocess
import sys
import termios

import pytest
import torch

import acfast as ac
from acfast.cli import main

RUN = "simulate --shape 12 8 --eps 0.1 --dt 0.1 --t-end 1"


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
    ],
)
def test_a_mistake_gives_one_line_and_loses_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.h5").write_text("precious")
    assert main(f"{RUN} --out run.h5 {flags}".split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [p.read_text() for p in tmp_path.iterdir()] == ["precious"]


def test_a_terminal_shows_progress(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(
        [sys.executable, "-m", "acfast", *RUN.split(), "--out", "run.h5"],
        stderr=terminal,
        cwd=tmp_path,
        check=True,
    )
    assert "0%|" in os.read(screen, 4096).decode()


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
    assert "torch" not in result.stderr
