import dataclasses
import errno
import os
import pathlib
import shutil
from xml.etree import ElementTree

import h5py
import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import acfast as ac
from acfast.data import Formula, disk, latest, writing

STORED = pathlib.Path(__file__).parent / "data"


def small_run(batch=(2,), dtype=torch.float32, equation=None, grid=None):
    grid = grid or ac.Grid((4, 3), [(-1, 2), (0, 1)], ["periodic", ac.Dirichlet(1, -1)])
    u0 = ac.initial.noise(grid, batch, seed=0, dtype=dtype)
    return ac.simulate(equation or ac.AllenCahn(0.2, 2.0), grid, u0, 0.5, dt=0.1, save_every=0.2)


def assert_same(loaded, run):
    assert (loaded.grid, loaded.scheme, loaded.dt, loaded.rtol) == (run.grid, run.scheme, run.dt, run.rtol)
    assert loaded.equation.potential == run.equation.potential
    for name in ("t", "u", "energy"):
        torch.testing.assert_close(getattr(loaded, name), torch.as_tensor(getattr(run, name)), rtol=0, atol=0)


def fill_disk(monkeypatch, after):
    """Makes every write fail, after that many have succeeded."""
    real, left = os.pwrite, iter(range(after))

    def pwrite(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, "pwrite", pwrite)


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
        fill_disk(patch, after=1)
        with pytest.raises(OSError, match="No space"):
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


def stored_as_format_2():
    grid = ac.Grid((4, 3), [(-1, 2), (0, 1)], ["periodic", "neumann"], spectral=True)
    source = Formula("0.1 * t * sin(x)", ("t", "x", "y"))
    equation = ac.AllenCahn(np.array([0.5, 0.6]), 2.0, ac.FloryHuggins(1.0, 1.5), source, conserve=True)
    u0 = ac.initial.noise(grid, 2, seed=7, dtype=torch.float64)
    run = ac.simulate(equation, grid, u0, 0.5, save_every=0.2, rtol=1e-6)
    return dataclasses.replace(run, seed=7, initial="noise")


def test_format_version_2_opens():
    loaded, run = ac.load(STORED / "format-2.h5"), stored_as_format_2()
    assert (loaded.grid, loaded.dt, loaded.rtol, loaded.seed, loaded.initial) == (
        run.grid,
        None,
        1e-6,
        7,
        "noise",
    )
    assert loaded.equation.eps.tolist() == [0.5, 0.6]
    assert dataclasses.replace(loaded.equation, eps=1) == dataclasses.replace(run.equation, eps=1)
    torch.testing.assert_close(loaded.u, run.u, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "equation",
    [
        ac.CahnHilliard(0.3, 0.01, ac.DoubleWell((-0.5, 0.7), 0.1)),
        ac.AllenCahn(0.3, potential=ac.FloryHuggins(1, 2), conserve=True),
        ac.AllenCahn(0.3, potential=ac.Potential(Formula("a * cos(u)", ("u",), {"a": 0.5}))),
        ac.AllenCahn(0.3, source=Formula("t * x", ("t", "x"))),
    ],
)
def test_a_file_holds_all_that_is_needed_to_repeat_its_run(equation, tmp_path):
    grid = ac.Grid(8, bc="neumann", spectral=True)
    run = ac.simulate(equation, grid, ac.initial.noise(grid, seed=0).numpy(), 0.1, rtol=1e-3)
    run.save(tmp_path / "run.h5")
    loaded = ac.load(tmp_path / "run.h5")
    assert (loaded.equation, loaded.steps) == (equation, run.steps)
    settings = {"scheme": loaded.scheme, "dt": loaded.dt, "rtol": loaded.rtol}
    assert_same(ac.simulate(loaded.equation, loaded.grid, loaded.u[0], loaded.t[-1], **settings), run)


@pytest.mark.parametrize(
    "function", [{"source": lambda t, x, y: t * x}, {"potential": ac.Potential(lambda u: u**4)}]
)
def test_a_run_with_a_python_function_loads_and_goes_on_only_with_that_function(function, tmp_path):
    path, equation = tmp_path / "run.h5", ac.AllenCahn(0.2, **function)
    (run := small_run(equation=equation)).save(path)
    assert torch.equal(ac.load(path).u, run.u)
    with pytest.raises(ValueError, match=f"the {next(iter(function))} of this run was the Python function"):
        ac.data.resume(path, 0.7)
    assert torch.equal(ac.load(path).u, run.u)
    with pytest.raises(ValueError, match="another equation"):
        ac.data.resume(path, 0.7, equation=ac.AllenCahn(0.3, **function))
    ac.data.resume(path, 0.7, equation=equation)
    assert ac.load(path).t.tolist() == pytest.approx([0, 0.2, 0.4, 0.5, 0.6, 0.7])


def test_a_run_of_ones_own_equation_loads(tmp_path):
    class Slow(ac.AllenCahn):
        def mobility_operator(self, k2):
            return 1 / (1 + k2)

    (run := small_run(equation=Slow(0.2))).save(tmp_path / "run.h5")
    assert torch.equal(ac.load(tmp_path / "run.h5").u, run.u)
    with pytest.raises(ValueError, match="the equation of this run was the Python function"):
        ac.data.resume(tmp_path / "run.h5", 1)


def test_parts_of_a_run_and_a_folder_of_runs_load(tmp_path):
    first, second = small_run((2, 2)), small_run((), equation=ac.AllenCahn(0.3, 2.0))
    first.save(tmp_path / "a.h5")
    second.save(tmp_path / "b.HDF5")
    assert torch.equal(
        ac.load(tmp_path / "a.h5", members=-2, frames=slice(1, None, 2)).u, first.u[1, 0, 1::2]
    )
    both = ac.load(tmp_path)
    assert torch.equal(both.u, torch.cat([first.u.flatten(0, 1), second.u[None]]))
    assert (both.equation.eps.tolist(), both.equation.mobility) == ([0.2] * 4 + [0.3], 2.0)
    small_run(grid=ac.Grid((4, 3))).save(tmp_path / "c.h5")
    with pytest.raises(ValueError, match=r"c\.h5 cannot be read as one: bounds"):
        ac.load(tmp_path)


class TestRecording:
    grid, equation = ac.Grid((6, 5)), ac.AllenCahn(np.array([0.2, 0.3]))
    u0 = ac.initial.noise(grid, 2, seed=0)

    def expected(self, t_end=1.0):
        return ac.simulate(self.equation, self.grid, self.u0, t_end, dt=0.125, save_every=0.125)

    def record(self, path, **options):
        ac.data.record(path, self.equation, self.grid, self.u0, 1, dt=0.125, save_every=0.125, **options)

    @pytest.fixture(autouse=True)
    def _small_blocks(self, monkeypatch):
        monkeypatch.setattr(writing, "BLOCK_BYTES", 3 * self.u0.nbytes)

    def test_it_writes_what_simulate_returns(self, tmp_path):
        self.record(tmp_path / "run.h5")
        assert_same(ac.load(tmp_path / "run.h5"), self.expected())

    def test_an_interrupted_run_keeps_its_frames_and_can_be_finished(self, tmp_path):
        def interrupt(t):
            if t > 0.7:
                assert len(ac.load(tmp_path / "run.h5").t) == 4  # what a kill would leave
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.record(tmp_path / "run.h5", progress=interrupt)
        assert_same(ac.load(tmp_path / "run.h5"), self.expected(0.625))
        with h5py.File(tmp_path / "run.h5") as file:
            assert file["t0_fields/u"].shape == (2, 6, 6, 5)
        ac.data.resume(tmp_path / "run.h5")
        torch.testing.assert_close(ac.load(tmp_path / "run.h5").u, self.expected().u, rtol=0, atol=1e-6)

    @pytest.mark.parametrize("killed", [False, True])
    def test_the_work_since_the_last_frame_is_kept(self, killed, tmp_path, monkeypatch):
        monkeypatch.setattr(latest, "COPY_SECONDS", 0)
        monkeypatch.setattr(latest, "SAVE_SECONDS", 0 if killed else 1e9)
        (folder := tmp_path / "live").mkdir()

        def interrupt(t):
            if t > 0.7:
                shutil.copytree(folder, tmp_path / "killed")
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt, match=r"holds the field at t = 0\.75"):
            ac.data.record(
                folder / "run.h5", self.equation, self.grid, self.u0, 1, dt=0.125, progress=interrupt
            )
        path, times = tmp_path / ("killed" if killed else "live") / "run.h5", []
        between, expected = ac.load(f"{path}.latest"), self.expected()
        torch.testing.assert_close(between.energy[:, 0], expected.energy[:, 6])

        ac.data.resume(path, save_every=0.125, out=tmp_path / "denser.h5")  # which must not skip frames
        assert_same(ac.load(tmp_path / "denser.h5"), expected)
        ac.data.resume(path, progress=times.append)
        assert (times, ac.load(path).t.tolist()) == ([0.875, 1], [0, 1])
        torch.testing.assert_close(ac.load(path).u[:, 1], expected.u[:, -1], rtol=0, atol=1e-6)
        assert list(path.parent.iterdir()) == [path]

    def test_the_latest_field_of_another_run_is_not_used(self, tmp_path):
        self.record(tmp_path / "whole.h5")
        ac.load(tmp_path / "whole.h5", frames=slice(1)).save(tmp_path / "run.h5")
        other = ac.load(tmp_path / "whole.h5", frames=slice(4, 5))
        writing.save(
            dataclasses.replace(other, fields={"u": -other.u}),
            tmp_path / "run.h5.latest",
            notes={"follows": 1},
        )
        ac.data.resume(tmp_path / "run.h5", 1)
        torch.testing.assert_close(ac.load(tmp_path / "run.h5").u[:, 1], self.expected().u[:, -1])

    @pytest.mark.parametrize("writes", range(7, 21, 2))
    def test_a_full_disk_leaves_whole_frames(self, writes, tmp_path, monkeypatch):
        with monkeypatch.context() as patch:
            fill_disk(patch, after=writes)
            with pytest.raises(OSError, match="holds the run up to t ="):
                self.record(tmp_path / "run.h5")
        loaded = ac.load(tmp_path / "run.h5")
        assert torch.equal(loaded.u, self.expected().u[:, : len(loaded.t)])
        assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]
        inode = (tmp_path / "run.h5").stat().st_ino
        ac.data.resume(tmp_path / "run.h5")
        torch.testing.assert_close(ac.load(tmp_path / "run.h5").u, self.expected().u, rtol=0, atol=1e-6)
        assert (tmp_path / "run.h5").stat().st_ino == inode  # so it needed no room for a copy

    def test_a_breakdown_keeps_the_good_frames(self, tmp_path):
        equation = ac.AllenCahn(0.2, potential=ac.Polynomial([0, 0, 0, 0, -1]))
        with pytest.raises(ac.SolverError):
            ac.data.record(tmp_path / "run.h5", equation, self.grid, torch.ones(6, 5), 1, save_every=0.05)
        assert ac.load(tmp_path / "run.h5").t.tolist() == [0, 0.05, 0.1]  # u = (1 - 8t)^(-1/2)

    def test_a_file_of_format_1_goes_on_in_another(self, tmp_path):
        ac.data.resume(STORED / "format-1.h5", 0.8, out=tmp_path / "run.h5")
        old, new = ac.load(STORED / "format-1.h5"), ac.load(tmp_path / "run.h5")
        assert new.t.tolist() == pytest.approx([0, 0.2, 0.4, 0.5, 0.6, 0.8])
        assert torch.equal(new.u[:, :4], old.u)
        oracle.assert_close(
            new.u[:, -1], oracle.imex_step(old.u[:, -1], old.grid, 0.2, 0.2, 3, ac.DoubleWell())
        )


@given(
    offset=st.sampled_from([0, 4, 4096, 6000]),
    extra=st.sampled_from([0, 1, 4092]),
    shift=st.sampled_from([0, 8]),
)
def test_writing_past_the_cache_puts_every_byte_in_its_place(offset, extra, shift, tmp_path):
    memory = np.random.default_rng(offset).integers(256, size=2**20, dtype=np.uint8)
    data = memory[(offset + shift - memory.ctypes.data) % disk.PAGE :][: 2**19 + extra]
    (path := tmp_path / "file").write_bytes(b"x" * 2**20)
    with path.open("r+b") as file:
        disk.put_past_cache(file.fileno(), offset, data)
    assert path.read_bytes() == (b"x" * offset + data.tobytes()).ljust(2**20, b"x")


def test_xarray_labels_every_axis():
    run = small_run((3,), equation=ac.AllenCahn(np.array([0.2, 0.3, 0.4])))
    data = run.to_xarray()
    assert data.u.dims == ("member", "t", "x", "y")
    point = data.sel(t=0.4, x=0.5, y=0.5).isel(member=1)
    assert (point.u, point.energy, point.eps) == (run.u[1, 2, 2, 1].item(), run.energy[1, 2].item(), 0.3)


@pytest.mark.parametrize("shape", [(5,), (5, 4), (5, 4, 3)], ids=str)
def test_vtk_reads_the_export_as_a_time_series(shape, tmp_path):
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    grid = ac.Grid(shape, (-1, 2), "neumann")
    run, path = small_run(grid=grid), tmp_path / "R&D <1>.pvd"
    run.to_vtk(path, member=1)
    entries = ElementTree.parse(path).findall("Collection/DataSet")
    assert [float(entry.get("timestep")) for entry in entries] == run.t.tolist()
    reader = vtkXMLImageDataReader(file_name=str(tmp_path / entries[2].get("file")))
    reader.Update()
    image = reader.GetOutput()
    for index in np.ndindex(shape):
        position = [float(x[index]) for x in grid.coords()] + [0] * (3 - len(shape))
        assert image.GetPoint(point := image.FindPoint(position)) == pytest.approx(position)
        assert image.GetPointData().GetScalars().GetValue(point) == run.u[1, 2][index]
    with pytest.raises(FileExistsError):
        run.to_vtk(path)
