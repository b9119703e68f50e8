"""The training loop, its checkpoints, and model files."""

import functools
import math
import pathlib
import shutil

import h5py
import pytest
import torch

import acfast as ac
from acfast import nn
from acfast.nn import iinn
from acfast.nn.checkpoints import Checkpoint
from acfast.nn.training import plateau, seeded

RELEASED = pathlib.Path(__file__).parent / "data" / "model-format-1.h5"


def regression():
    with seeded(0):
        model, x = torch.nn.Linear(3, 1).double(), torch.randn(20, 3).double()
    y = x @ torch.tensor([1.0, -2.0, 3.0]).double() + 0.5
    return model, lambda batch=slice(None): {"loss": (model(x[batch])[:, 0] - y[batch]).square().mean()}


def adam_run(epochs=6, **options):
    model, loss = regression()
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    history = nn.fit(model, loss, optimizer, epochs, samples=20, batch_size=8, schedule=schedule, **options)
    return model.weight.tolist(), history


def test_lbfgs_finds_the_solution_and_then_stops_early():
    model, loss = regression()
    history = nn.fit(model, loss, torch.optim.LBFGS(model.parameters()), 100, stop=plateau(2))
    assert model.weight[0].tolist() == pytest.approx([1, -2, 3], abs=1e-4)
    assert len(history["loss"]) < 10


def test_an_epoch_visits_each_sample_once_and_records_the_mean():
    model, loss = regression()
    history = nn.fit(model, loss, torch.optim.SGD(model.parameters(), 0), 1, samples=20, batch_size=8)
    assert history["loss"] == pytest.approx([loss()["loss"].item()], rel=1e-12)


def test_clipping_limits_the_step():
    model, loss = regression()
    before = torch.nn.utils.parameters_to_vector(model.parameters())
    history = nn.fit(model, loss, torch.optim.SGD(model.parameters(), 1), 1, clip=0.01)
    step = torch.nn.utils.parameters_to_vector(model.parameters()) - before
    assert step.norm().item() == pytest.approx(0.01, rel=1e-4)
    assert history["gradient_norm"][0] > 1


def test_a_loss_that_is_not_finite_is_an_error():
    model, loss = regression()
    with pytest.raises(nn.TrainingError, match="epoch 1, where loss is nan"):
        nn.fit(model, lambda: {"loss": loss()["loss"] * math.nan}, torch.optim.Adam(model.parameters()), 3)


def test_a_resumed_run_ends_on_the_same_bits(tmp_path):
    def interrupt(done, *_):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adam_run(checkpoint=Checkpoint(tmp_path / "state", every=0), progress=interrupt)
    seen = []
    resumed = adam_run(checkpoint=Checkpoint(tmp_path / "state"), progress=lambda done, *_: seen.append(done))
    assert seen == [4, 5, 6]
    assert resumed == adam_run()
    assert resumed[1]["learning_rate"] == [0.1 / 2**k for k in range(6)]


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    runs, seen = ac.load(RELEASED.with_name("dataset-format-2"), split="train"), []
    train = functools.partial(iinn.train, ac.AllenCahn(0.2), runs.grid, 0.1, data=runs.u, hidden=2, epochs=4)
    path = shutil.copy(RELEASED.with_name("checkpoint-format-1.pt"), tmp_path)
    resumed = train(checkpoint=path, progress=lambda done, *_: seen.append(done))
    assert seen == [3, 4]
    assert resumed.history["loss"] == pytest.approx(train().history["loss"], rel=1e-3)


def test_the_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    path = tmp_path / "state"
    adam_run(checkpoint=Checkpoint(path, {"eps": 1}))
    content = path.read_bytes()
    with pytest.raises(ValueError, match="another eps"):
        adam_run(checkpoint=Checkpoint(path, {"eps": 2}))
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"my notes\n", b"PK\x03\x04 cut short", RELEASED])
def test_a_file_that_is_no_checkpoint_is_refused_and_kept(content, tmp_path):
    content = content.read_bytes() if content is RELEASED else content
    (path := tmp_path / "state").write_bytes(content)
    with pytest.raises(ValueError, match="not a checkpoint"):
        adam_run(checkpoint=Checkpoint(path))
    assert path.read_bytes() == content


def test_a_model_of_format_1_opens_and_steps_as_it_did():
    model = nn.load(RELEASED)
    assert (model.equation, model.grid, model.dt) == (ac.AllenCahn(0.1), ac.Grid(8, bc="neumann"), 0.1)
    with h5py.File(RELEASED) as file:
        u, expected = file["witness"][()]
    assert model(u) == pytest.approx(expected, abs=1e-6)


def test_files_that_hold_no_model_get_a_message(tmp_path):
    path = tmp_path / "model.h5"
    path.write_bytes(RELEASED.read_bytes()[:3000])
    with pytest.raises(ValueError, match="damaged"):
        nn.load(path)
    with pytest.raises(ValueError, match="not a model"):
        nn.load(RELEASED.with_name("format-1.h5"))
    shutil.copy(RELEASED, path)
    with h5py.File(path, "r+") as file:
        file.attrs["acfast_model_format"] = 2
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        nn.load(path)


def test_saving_replaces_a_file_only_on_request(tmp_path):
    model, path = nn.load(RELEASED), tmp_path / "model.h5"
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        model.save(path)
    model.save(path, overwrite=True)
    assert nn.load(path).history == model.history
