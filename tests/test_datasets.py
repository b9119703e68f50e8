import json
import os
import pathlib
import shutil
import time

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from launching import forked, torchrun
from test_files import fill_disk

import acfast as ac
from acfast.cli import main
from acfast.data import plan, writing

GRID = ac.Grid((12, 8), bc=["periodic", "neumann"])
SETTINGS = {"save_every": 0.25, "eps_range": (0.15, 0.3), "split": (0.6, 0.2, 0.2), "seed": 5}


def generate(folder, count=20, equation=None, **changes):
    """A small set, in chunks and shards that are as many as those of a large one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_CHUNK_MEMBERS", 3)
        patch.setattr(plan, "_SHARDS", 3)
        patch.setattr(writing, "BLOCK_BYTES", 3 * 2 * GRID.size * 4)
        ac.data.generate(folder, equation or ac.AllenCahn(0.2), GRID, count, 1, **SETTINGS | changes)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_statistics(folder, fields):
    expected = {}
    for suffix, u in {"": fields.double().numpy(), "_delta": np.diff(fields.double(), axis=1)}.items():
        expected |= {
            f"mean{suffix}": u.mean(),
            f"std{suffix}": u.std(),
            f"rms{suffix}": np.sqrt(np.mean(u**2)),
        }
    assert ac.data.statistics(folder) == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("data") / "a set", threads=1)


@pytest.fixture(scope="module")
def whole(folder):
    return ac.load(folder)


def test_each_member_is_the_run_that_its_shard_describes(folder, whole):
    assert (whole.u.shape, whole.seed, whole.initial) == ((20, 5, 12, 8), 5, "noise smooth droplets")
    assert 0.15 <= whole.equation.eps.min() < 0.2 < 0.25 < whole.equation.eps.max() <= 0.3
    assert len(whole.u[:, 0].unique(dim=0)) == 20
    with h5py.File(folder / "data/valid/shard-00000.h5") as file:
        origins = zip(file["acfast/family"], file["acfast/seed"], file["scalars/eps"], strict=True)
        for member, (family, seed, eps) in enumerate(origins, 12):
            name = whole.initial.split()[family]
            u0 = getattr(ac.initial, name)(GRID, None, seed, **({"eps": eps} if name == "droplets" else {}))
            run = ac.simulate(ac.AllenCahn(eps), GRID, u0.double(), 1, save_every=0.25, rtol=1e-6)
            assert torch.equal(whole.u[member, 0], u0)
            torch.testing.assert_close(whole.u[member], run.u.float(), rtol=0, atol=1e-3)
            torch.testing.assert_close(whole.energy[member], run.energy.float(), rtol=1e-2, atol=0)


def test_splits_partition_the_members_and_statistics_are_of_train(folder, whole):
    train, valid, test = (ac.load(folder, split=name).u for name in ("train", "valid", "test"))
    assert (len(train), len(valid), len(test)) == (12, 4, 4)
    assert torch.equal(torch.cat([train, valid, test]), whole.u)
    assert torch.equal(ac.load(folder / "data" / "test").u, test)
    assert_statistics(folder, train)


@pytest.mark.parametrize("method", [{"scheme": "imex-euler", "dt": 0.05}, {"dt": 0.05}, {"scheme": "sdirk3"}])
def test_statistics_hold_for_each_kind_of_step(method, tmp_path):
    assert_statistics(tmp_path, ac.load(generate(tmp_path, 2, split=None, **method)).u)


@given(start=st.none() | st.integers(-25, 25), stop=st.none() | st.integers(-25, 25), step=st.integers(1, 9))
def test_any_slice_of_members_loads(folder, whole, start, stop, step):
    part = ac.load(folder, members=slice(start, stop, step))
    assert torch.equal(part.u, whole.u[start:stop:step])
    assert torch.equal(part.equation.eps, whole.equation.eps[start:stop:step])


def test_the_well_loads_a_set_and_normalises_it(folder, whole):
    from the_well.data import WellDataset
    from the_well.data.normalization import ZScoreNormalization

    normalised = {"use_normalization": True, "normalization_type": ZScoreNormalization}
    data = WellDataset(path=str(folder), well_split_name="train", n_steps_input=2, **normalised)
    assert (len(data), data.metadata.spatial_resolution) == (12 * 3, (12, 8))
    item, train = data[7 * 3 + 1], whole.u[:12]
    expected = (train[7, 1:4] - train.mean()) / train.std(correction=0)
    torch.testing.assert_close(torch.cat([item["input_fields"], item["output_fields"]])[..., 0], expected)
    assert item["constant_scalars"].tolist() == [whole.equation.eps[7], 1]
    assert item["boundary_conditions"].tolist() == [[2, 2], [0, 0]]  # periodic, and walls
    torch.testing.assert_close(item["space_grid"], torch.stack(GRID.coords(), -1))


@pytest.mark.parametrize(("shape", "bc"), [("16", "dirichlet:-1:1"), ("6 5 4", "neumann")])
def test_the_well_loads_what_the_commands_write(shape, bc, tmp_path):
    from the_well.data import WellDataset

    flags = f"--shape {shape} --bc {bc} --equation cahn-hilliard --eps 0.3 --t-end 0.002 --save-every 0.001"
    (tmp_path / "run").mkdir()
    assert main([*f"simulate {flags} --out".split(), str(tmp_path / "run" / "run.h5")]) == 0
    assert (
        main([*f"dataset {flags} --count 2 --initial noise:mean=0.3 --out".split(), str(tmp_path / "set")])
        == 0
    )
    for folder in tmp_path.iterdir():
        data = WellDataset(path=str(folder))
        assert data.dataset_name == "cahn_hilliard"
        assert torch.equal(data[len(data) - 1]["output_fields"][0, ..., 0], ac.load(folder).u[-1, -1])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_windows_work_in_workers(start, folder, whole):
    windows = ac.data.Windows(folder, length=2, stride=2, split="train")
    assert torch.equal(windows[-1]["u"], whole.u[11, 2::2])
    loader = torch.utils.data.DataLoader(windows, batch_size=36, num_workers=1, multiprocessing_context=start)
    (batch,) = loader
    assert torch.equal(batch["u"], torch.stack([u[k : k + 3 : 2] for u in whole.u[:12] for k in range(3)]))
    assert batch["t"][4].tolist() == [0.25, 0.75]
    assert torch.equal(batch["eps"][::3], whole.equation.eps[:12].float())


def test_windows_read_a_compressed_file(folder, whole, tmp_path):
    path = shutil.copy(folder / "data/train/shard-00000.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.create_dataset("t0_fields/u", data=file.pop("t0_fields/u")[()], compression="gzip")
    assert torch.equal(ac.data.Windows(path, 3)[4]["u"], whole.u[1, 1:4])
    with pytest.raises(ValueError, match="spans 6 frames"):
        ac.data.Windows(path, 6)


def test_threads_do_not_change_a_bit(folder, tmp_path, threads):
    threads(3)
    assert contents(generate(tmp_path)) == contents(folder)
    assert torch.get_num_threads() == 3


@pytest.mark.parametrize("writes", [0, 9, 100])
def test_after_a_full_disk_the_same_call_finishes_with_the_same_bits(writes, folder, tmp_path, monkeypatch):
    from the_well.data import WellDataset

    with monkeypatch.context() as patch:
        fill_disk(patch, after=writes)
        with pytest.raises(OSError, match="the same command finishes the job"):
            generate(tmp_path)
    for read in (ac.load, ac.data.Windows):
        with pytest.raises(ValueError, match=r"unfinished.*run the same `acfast dataset` command"):
            read(tmp_path)
    for split in ("train", "valid", "test"):
        with pytest.raises(OSError, match="UNFINISHED-run-the-same"):
            WellDataset(path=str(tmp_path), well_split_name=split)
    assert contents(generate(tmp_path)) == contents(folder)
    assert len(WellDataset(path=str(tmp_path), well_split_name="test")) == 4 * 4


def test_a_released_set_opens_and_a_later_version_finishes_it(tmp_path, monkeypatch):
    from the_well.data import WellDataset

    copy = shutil.copytree(pathlib.Path(__file__).parent / "data" / "dataset-format-2", tmp_path / "copy")
    old = ac.load(copy)
    expected = ac.simulate(old.equation, old.grid, old.u[:, 0], 0.2, save_every=0.1)
    torch.testing.assert_close(old.u, expected.u, rtol=0, atol=1e-3)
    assert ac.data.statistics(copy)["mean"] == pytest.approx(old.u[:3].mean())
    assert (
        len(ac.data.Windows(copy, split="train")) == len(WellDataset(str(copy), well_split_name="train")) == 6
    )

    for name in ("stats.yaml", "data/test/shard-00000.h5"):  # as a kill left it in that release
        (copy / name).unlink()
    with pytest.raises(ValueError, match="1 of 2 shards"):
        ac.load(copy)
    monkeypatch.setattr(ac, "__version__", "99.0")
    settings = {"save_every": 0.1, "eps_range": (0.2, 0.3), "split": (3, 0, 1), "seed": 1}
    ac.data.generate(copy, ac.AllenCahn(0.2), old.grid, 4, 0.2, **settings)
    torch.testing.assert_close(ac.load(copy).u, old.u, rtol=0, atol=1e-3)


def test_a_shard_that_is_cut_short_is_noticed_and_made_again(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    shard, other = copy / "data/train/shard-00001.h5", copy / "data/test/shard-00000.h5"
    os.truncate(shard, shard.stat().st_size - 12)
    with pytest.raises(ValueError, match="3 of 4 shards"):
        ac.load(copy)
    untouched = other.stat().st_ino
    assert contents(generate(copy)) == contents(folder)
    assert other.stat().st_ino == untouched
    shutil.copy(other, shard)
    with pytest.raises(ValueError, match="not that shard"):
        ac.load(copy)


def test_an_edited_list_of_shards_is_not_taken_for_whole(folder, tmp_path):
    manifest = json.loads((folder / "dataset.json").read_text())
    del manifest["shards"]["train"]["data/train/shard-00001.h5"]
    (shutil.copytree(folder, tmp_path / "copy") / "dataset.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="has been edited"):
        ac.load(tmp_path / "copy")


@pytest.mark.parametrize(
    "change",
    [{"seed": 6}, {"count": 21}, {"rtol": 1e-3}, {"initial": "noise"}, {"dtype": torch.float64}],
    ids=str,
)
def test_other_settings_leave_a_set_alone(change, folder):
    before = contents(folder)
    with pytest.raises(FileExistsError, match=f"other settings .*{next(iter(change))} is"):
        generate(folder, **change)
    assert contents(folder) == before


def test_a_changed_python_function_counts_as_other_settings(tmp_path):
    def attempt(strength, level):
        equation = ac.AllenCahn(0.2, source=lambda t, x, y: strength * t * x)
        generate(
            tmp_path, 1, equation, split=None, initial=lambda grid, batch, seed: np.full(grid.shape, level)
        )

    attempt(1, 0.5)
    attempt(1, 0.5)
    assert ac.load(tmp_path).u[0, 0].unique().tolist() == [0.5]
    for other in [(2, 0.5), (1, 0.4)]:
        with pytest.raises(FileExistsError, match="functions is"):
            attempt(*other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 2}, "no member for the split"),
        ({"split": (0.5, 0.1, 0.1)}, "add up to 1"),
        ({"initial": ["noise", "waves"]}, "family must be one of"),
        ({"dt": 5}, "largest stable step"),
        ({"eps_range": (0, 1)}, "eps must be above 0"),
        ({"count": 10**13}, "GB is free"),
        ({}, "neither an empty folder nor a data set"),
    ],
)
def test_a_mistake_is_caught_before_anything_is_written(change, message, tmp_path):
    (tmp_path / "notes.txt").write_text("precious")
    with pytest.raises((ValueError, OSError), match=message):
        generate(tmp_path / "new" if change else tmp_path, **change)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_two_processes_finish_a_killed_job_with_the_bits_of_one(tmp_path, capfd):
    job = "dataset --shape 128 128 --eps 0.01 0.02 --count 160 --t-end 0.2 --out"
    assert main([*job.split(), str(tmp_path / "alone")]) == 0

    folder = tmp_path / "shared"
    process = forked(main, [*job.split(), str(folder), "--threads", "1"])
    while not (folder / "shard-00001.h5").exists() and process.is_alive():
        time.sleep(0.002)
    process.kill()
    process.join()
    for shard in folder.glob("shard-0000[6-9].h5"):
        shard.unlink()  # in case the kill came late
    with pytest.raises(ValueError, match="unfinished"):
        ac.load(folder)

    capfd.readouterr()
    assert torchrun(*job.split(), str(folder)) == 0
    assert capfd.readouterr().out.count("160 trajectories") == 1
    assert contents(folder) == contents(tmp_path / "alone")
