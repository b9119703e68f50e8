"""`acfast train`, `acfast rollout` and `acfast reproduce iinn`."""

import csv
import itertools
import os
import subprocess
import sys
import time

import pytest
import torch
from launching import torchrun

import acfast as ac
from acfast.cli import main
from acfast.data import latest
from acfast.nn import iinn
from acfast.reproduce import iinn as reproduction

PAPER = "--shape 8 --eps 0.1 --dt 0.001 --recipe paper --pairs 10 --horizon 0.1 --batch-size 4"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def acfast(line):
    return main(line.split())


def weights(path):
    return torch.nn.utils.parameters_to_vector(ac.nn.load(path).parameters())


def save_runs():
    grid = ac.Grid(16, bc="neumann")
    u0 = ac.initial.smooth(grid, 3, seed=0, length=0.1)
    ac.simulate(ac.AllenCahn(0.1), grid, u0, 0.4, dt=0.01, save_every=0.1).save("runs.h5")


def test_a_trained_model_rolls_out_like_the_solver(capsys):
    assert acfast("train --shape 20 16 --bc neumann --eps 0.08 --dt 0.01 --out model.h5") == 0
    assert acfast("rollout model.h5 --steps 25 --every 10 --shape 30 12 --dtype float64 --out run.h5") == 0
    run = ac.load("run.h5")
    assert run.t.tolist() == pytest.approx([0, 0.1, 0.2, 0.25])
    expected = ac.simulate(run.equation, run.grid, run.u[0], 0.25, dt=0.001, save_every=0.1)
    torch.testing.assert_close(run.u, expected.u, rtol=0, atol=1e-5)

    for flags, cause in [("--eps 0.1", "eps"), ("--dt 0.1", "dt"), ("--bounds 0 2", "grid spacing")]:
        assert acfast(f"rollout model.h5 --steps 1 {flags} --out other.h5") == 1
        assert f"trained for {cause}" in capsys.readouterr().err
    assert acfast("rollout model.h5 --steps 1 --shape 30 --out other.h5") == 1
    assert "has 2 axes" in capsys.readouterr().err
    assert acfast("train --shape 20 --eps 0.08 --dt 0.01 --out model.h5") == 1
    assert sorted(os.listdir()) == ["model.h5", "run.h5"]


@pytest.mark.parametrize("ending", ["interrupt", "overflow"])
def test_a_rollout_that_ends_early_keeps_its_frames(ending, monkeypatch, capsys):
    model, real = iinn.train(ac.AllenCahn(0.1), ac.Grid(16), 0.01), iinn.IINN._states
    model.save("model.h5")
    expected = model.rollout(ac.initial.noise(model.grid, 2, seed=0), 12)

    def states(*arguments):
        yield from itertools.islice(real(*arguments), 7)
        if ending == "interrupt":
            raise KeyboardInterrupt
        yield torch.full((2, 16), torch.nan)

    with monkeypatch.context() as patch:
        patch.setattr(iinn.IINN, "_states", states)
        patch.setattr(latest, "COPY_SECONDS", 0)
        status = acfast("rollout model.h5 --steps 100 --every 3 --batch 2 --out run.h5")
    assert status == (130 if ending == "interrupt" else 1)
    assert "run.h5 holds the run up to t = 0.06" in capsys.readouterr().err
    assert torch.equal(ac.load("run.h5").u, expected[:, :7:3])
    assert acfast("rollout model.h5 --steps 5 --every 5 --initial run.h5.latest --out rest.h5") == 0
    torch.testing.assert_close(ac.load("rest.h5").u, expected[:, 7::5])


def test_training_leaves_out_what_a_data_set_holds_out():
    assert acfast("dataset --shape 24 --eps 0.1 --count 5 --split 0.6 0.2 0.2 --t-end 0.1 --out data") == 0
    assert acfast("train --data data --epochs 1 --out model.h5") == 0
    runs = ac.load("data", split="train")
    expected = iinn.train(runs.equation, runs.grid, 0.1, data=runs.u, epochs=1)
    assert ac.nn.load("model.h5").history == expected.history


def test_a_model_of_a_python_potential_runs_once_it_is_given_again():
    equation, grid = ac.AllenCahn(0.1, potential=ac.Potential(lambda u: (3 * u).cos() * 1e-3)), ac.Grid(12)
    model, u = iinn.train(equation, grid, 0.01, substeps=1), torch.rand(12)
    model.save("model.h5")
    with pytest.raises(ValueError, match="Python function"):
        ac.nn.load("model.h5")(u)
    assert torch.equal(ac.nn.load("model.h5")(u, equation=equation), model(u))


def test_training_resumes_after_a_kill(capsys):
    save_runs()
    line = "train --data runs.h5 --epochs 60 --unroll 1 --scheme imex-euler"
    command = [sys.executable, "-m", "acfast", *line.split(), "--checkpoint-every", "0", "--out", "model.h5"]
    with subprocess.Popen(command) as process:
        while not os.path.exists("model.h5.checkpoint") and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    assert not os.path.exists("model.h5")
    assert acfast(f"{line} --seed 1 --out model.h5") == 1
    assert "another seed" in capsys.readouterr().err
    assert acfast(f"{line} --out model.h5") == 0
    assert "resuming" in capsys.readouterr().out
    assert not os.path.exists("model.h5.checkpoint")
    assert acfast(f"{line} --out unbroken.h5") == 0
    torch.testing.assert_close(weights("model.h5"), weights("unbroken.h5"), rtol=0, atol=1e-6)


def test_two_processes_train_the_same_model_as_one(capfd):
    line = f"train {PAPER} --epochs 2"  # an epoch's last batch leaves one process with nothing
    assert torchrun(*f"{line} --out two.h5".split()) == 0
    assert capfd.readouterr().out.count("39,701 parameters") == 1
    assert acfast(f"{line} --out one.h5") == 0
    for name in ("loss", "gradient_norm"):
        assert ac.nn.load("two.h5").history[name] == pytest.approx(
            ac.nn.load("one.h5").history[name], rel=1e-3
        )
    assert (weights("two.h5") - weights("one.h5")).abs().mean() < 1e-6


def test_the_reproduction_writes_every_table_with_its_controls(monkeypatch, tmp_path):
    tiny = reproduction.Budget(
        {"epochs": 2, "pairs": 4, "horizon": 0.1}, {"parameters": 300, "epochs": 1, "frames": 2}
    )
    monkeypatch.setitem(reproduction.BUDGETS, "quick", tiny)
    monkeypatch.setattr(reproduction, "STEPS", 10)
    monkeypatch.setattr("matplotlib.figure.Figure.get_layout_engine", lambda figure: None)  # the slow part
    assert acfast("reproduce iinn --budget quick --out report") == 0
    assert len(list(tmp_path.glob("report/figure-*.png"))) == 6
    tables = {}
    for number in (3, 4, 5, 6):
        with open(f"report/table-{number}.csv", encoding="utf-8-sig") as file:
            tables[number] = {row[0]: row[1:] for row in csv.reader(file)}
        assert {"identity", "exact resolvent"} <= tables[number].keys()
    means = [float(tables[4][name][5]) for name in ("IINN, default", "exact resolvent", "identity")]
    assert means[0] < 1e-6 < means[1] < means[2]
