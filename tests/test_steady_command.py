"""`acfast steady` and `acfast reproduce scadnn`."""

import csv
import math
import re

import pytest
import torch

import acfast as ac
from acfast.cli import main
from acfast.reproduce import scadnn

LINE = "steady --shape 400 --bounds -1 1 --bc neumann --eps 0.1 --initial x --out steady.h5"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("flags", ["--network network.h5", "--model network.h5", "--method classical"])
def test_either_method_saves_the_profile_and_a_picture(flags, tmp_path, capsys):
    assert main(f"{LINE} {flags}".split()) == 0
    saved = ac.load("steady.h5")
    x = saved.grid.points(0)
    assert (saved.u[0] - torch.tanh(x / (0.1 * math.sqrt(2)))).abs().max() < 2e-4
    assert (tmp_path / "steady.png").read_bytes().startswith(b"\x89PNG")
    assert "energy 0.0942" in capsys.readouterr().out
    if "network" in flags:
        assert torch.equal(ac.nn.load("network.h5")(x[:, None]), saved.u[0])


def test_a_result_that_has_not_converged_is_saved_and_fails(capsys):
    flags = "--recipe paper --epochs 1 --pretrain-epochs 1 --no-scaling --picture u.svg"
    assert main(f"{LINE} {flags}".split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(r"found no steady state .* is in steady\.h5, u\.svg", line)
    assert ac.load("steady.h5").scheme == "unconverged"
    assert ac.load("steady.h5").u.abs().max() < 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method classical --epochs 3", "--epochs is only for --method scadnn"),
        ("--batch 2", "--batch is only for --method classical"),
        ("--model steady.h5", "must be different files"),
        ("--picture taken.png", "exists"),
        ("--picture u.doc", "extension"),
        ("--learning-rate 0", "learning_rate must be above 0"),
    ],
)
def test_bad_flags_are_named_before_anything_is_written(flags, message, tmp_path, capsys):
    (tmp_path / "taken.png").write_text("mine")
    assert main(f"{LINE} {flags}".split()) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_reproduction_has_every_table_and_figure(tmp_path, monkeypatch):
    tiny = scadnn.Budget(16, 1, 1, side=4, square_epochs=2, sides=(32,), timed_epochs=1, default_epochs=0)
    monkeypatch.setitem(scadnn.BUDGETS, "quick", tiny)
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch()
    )  # the slow part
    assert main(["reproduce", "scadnn"]) == 0
    folder = tmp_path / "scadnn-quick"
    page = (folder / "report.md").read_text(encoding="utf-8")
    assert re.findall(r"\*\*Table (\d)", page) == ["1", "2", "3", "4"]
    assert sorted(int(path.stem.removeprefix("figure-")) for path in folder.glob("*.png")) == list(
        range(3, 11)
    )
    with (folder / "table-1.csv").open(encoding="utf-8") as file:
        energies = [float(row["reference energy"]) for row in csv.DictReader(file)]
    assert energies == pytest.approx(
        [math.sqrt(8) / 3 * e for e in (0.02, 0.1, 0.01, 0.05, 0.01, 0.05)], rel=1e-3
    )
    assert main(["reproduce", "scadnn"]) == 1
