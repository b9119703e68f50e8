import pathlib

import h5py
import numpy as np
import oracle
import pytest
import torch

import acfast as ac

STORED = pathlib.Path(__file__).parent / "data"


def small_run(batch=(2,), dtype=torch.float32, equation=None, grid=None):
    grid = grid or ac.Grid((4, 3), [(-1, 2), (0, 1)], ["periodic", ac.Dirichlet(1, -1)])
    u0 = ac.initial.noise(grid, batch, seed=0, dtype=dtype)
    return ac.simulate(equation or ac.AllenCahn(0.2, 2.0), grid, u0, 0.5, dt=0.1, save_every=0.2)


def assert_same(loaded, run):
    assert (loaded.grid, loaded.scheme, loaded.dt) == (run.grid, run.scheme, run.dt)
    assert loaded.equation.potential == run.equation.potential
    for name in ("t", "u", "energy"):
        torch.testing.assert_close(getattr(loaded, name), torch.as_tensor(getattr(run, name)), rtol=0, atol=0)


@pytest.mark.parametrize("batch", [(), (0,), (1,), (2, 3)])
def test_a_run_comes_back_whole(batch, dtype, tmp_path):
    run = small_run(batch, dtype)
    run.save(tmp_path / "a run.h5")
    assert_same(ac.load(tmp_path / "a run.h5"), run)
    assert ac.load(str(tmp_path / "a run.h5")).equation == run.equation


def test_parameters_of_each_member_and_a_polynomial_come_back(tmp_path):
    eps = torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64, requires_grad=True)
    equation = ac.AllenCahn(eps, potential=ac.Polynomial([0, 0.1, 1]))
    run = small_run((2, 3), equation=equation, grid=ac.Grid((3, 3, 3), bc="neumann", spacing=0.1))
    run.save(tmp_path / "run.h5")
    loaded = ac.load(tmp_path / "run.h5")
    assert_same(loaded, run)
    assert loaded.equation.eps.tolist() == [[0.1, 0.2, 0.3]] * 2


def test_format_version_1_opens():
    run = ac.load(STORED / "format-1.h5")
    assert (run.equation, run.grid) == (ac.AllenCahn(0.2, 2.0), small_run().grid)
    assert run.t.tolist() == [0, 0.2, 0.4, 0.5]
    oracle.assert_close(run.u[:, 1], oracle.imex_step(run.u[:, 0], run.grid, 0.2, 0.2, 2, ac.DoubleWell()))


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path, monkeypatch):
    path, run = tmp_path / "run.h5", small_run()
    path.write_text("precious")
    with pytest.raises(FileExistsError):
        run.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(h5py.Group, "create_dataset", lambda *_, **__: open("/", "w"))  # noqa: SIM115
        with pytest.raises(IsADirectoryError):
            run.save(path, overwrite=True)
    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "precious")]
    run.save(path, overwrite=True)
    assert_same(ac.load(path), run)


def test_files_that_cannot_be_read_say_why(tmp_path):
    path = tmp_path / "run.h5"
    with pytest.raises(FileNotFoundError):
        ac.load(path)
    path.write_bytes((STORED / "format-1.h5").read_bytes()[:3000])
    with pytest.raises(ValueError, match="damaged or not an HDF5 file"):
        ac.load(path)
    with h5py.File(path, "w") as file:
        file["u"] = np.zeros(3)
    with pytest.raises(ValueError, match="not a run saved by acfast"):
        ac.load(path)
    with h5py.File(path, "w") as file:
        file.attrs["acfast_format"] = 99
    with pytest.raises(ValueError, match="format version 99"):
        ac.load(path)
