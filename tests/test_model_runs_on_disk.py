"""Files and exports of models with several fields."""

import dataclasses
import json
import shutil
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import torch
from test_files import STORED

import acfast as ac
from acfast.data import latest, writing

GRID = ac.Grid((6, 5), bc=["periodic", "neumann"])
RATE = np.linspace(0.5, 1.5, 30).reshape(6, 5)
STEPS = {"dt": 0.125, "save_every": 0.125}

# Its names are also those of things that a file, The Well or xarray holds, and two differ only by case.
AWKWARD = {
    "rates": {"time": "-lambda*mu(time)", "φ": "-grid_type*mu(φ)", "Φ": "-member*Φ"},
    "energy": "energy*(time^2 + φ^2)/2",
    "parameters": {"lambda": 0.5, "grid_type": 0.25, "member": np.array([1.0, 2.0])},
    "coefficients": {"energy": RATE},
}


def start(model, batch=2, grid=GRID):
    return {
        name: ac.initial.noise(grid, batch, seed, mean=0.5, dtype=torch.float64)
        for seed, name in enumerate(model.evolving)
    }


def decay(**changes):
    """`a = a0 exp(-k r t)`, and `b` follows. It has no energy."""
    keywords = {"parameters": {"k": np.array([1.0, 2.0])}, "coefficients": {"r": RATE}} | changes
    return ac.Model(rates={"a": "-k*r*a"}, equilibria={"b": "b - 2*a"}, **keywords)


def solve(model, t_end=0.5, batch=2):
    return ac.simulate(model, GRID, start(model, batch), t_end, **STEPS)


def assert_same(loaded, run, atol=0.0):
    assert list(loaded.fields) == list(run.fields)
    torch.testing.assert_close(
        [loaded.t, loaded.fields, loaded.energy], [run.t, run.fields, run.energy], rtol=0, atol=atol
    )


def made_up(model, shape, dtype=torch.float32):
    """A run of random numbers, which needs no solver."""
    fields = {name: torch.rand(2, 3, *shape, dtype=dtype) for name in model.fields}
    return ac.Solution(torch.arange(3).double(), fields, None, ac.Grid(shape), model, "auto", None)


@pytest.fixture(scope="module")
def awkward():
    return solve(ac.Model(**AWKWARD))


def test_a_run_gives_its_fields_by_name(awkward):
    assert awkward["Φ"].shape == (2, 5, 6, 5)
    with pytest.raises(KeyError, match=r"no field 'tim'; did you mean 'time'\?"):
        awkward["tim"]
    with pytest.raises(AttributeError, match=r"as in run\['time'\]"):
        _ = awkward.u


def test_a_file_repeats_its_run(awkward, tmp_path):
    awkward.save(tmp_path / "run.h5")
    loaded = ac.load(tmp_path / "run.h5")
    assert_same(loaded, awkward)
    assert (loaded.equation.rates, loaded.equation.energy) == (AWKWARD["rates"], AWKWARD["energy"])
    u0 = {name: field[:, 0] for name, field in loaded.fields.items()}
    assert_same(ac.simulate(loaded.equation, loaded.grid, u0, 0.5, **STEPS), awkward)


def test_a_member_has_its_own_parameters_and_coefficients(tmp_path):
    rates = np.stack([RATE, 2 * RATE, 3 * RATE])
    run = solve(decay(parameters={"k": np.array([[0.25], [0.5]])}, coefficients={"r": rates}), batch=(2, 3))
    run.save(tmp_path / "run.h5")
    for one in (
        run.member(4),
        ac.load(tmp_path / "run.h5", members=4),
        ac.load(tmp_path / "run.h5").member(4),
    ):
        assert (float(one.equation.parameters["k"]), one.energy) == (0.5, None)
        assert np.array_equal(one.equation.coefficients["r"], 2 * RATE)
        assert torch.equal(one["b"], run["b"][1, 1])
    item = ac.data.Windows(tmp_path / "run.h5")[4 * 4]
    assert (item["k"], item["r"].tolist()) == (0.5, (2 * RATE).tolist())


@pytest.mark.parametrize(
    ("batch", "k", "expected"), [(None, [3.0], 3), ((2, 3), [1.0, 2.0], [[1] * 3, [2] * 3])]
)
def test_values_of_any_shape_that_the_solver_takes_are_stored(batch, k, expected, tmp_path):
    model = decay(parameters={"k": k}, coefficients={"r": 0.25})
    solve(model, batch=batch).save(tmp_path / "run.h5")
    ac.data.resume(tmp_path / "run.h5", 1, equation=model)
    loaded = ac.load(tmp_path / "run.h5")
    assert np.array_equal(loaded.equation.parameters["k"], expected)
    assert_same(loaded, solve(model, 1, batch), 1e-12)


@pytest.mark.parametrize(("count", "shape"), [(2, (1,)), (3, (70,)), (5, (40, 40)), (60, (3,)), (60, (500,))])
def test_many_fields_do_not_overlap(count, shape, tmp_path):
    (run := made_up(ac.Model(rates={f"n[{count}]": "-n"}), shape)).save(tmp_path / "run.h5")
    assert_same(ac.load(tmp_path / "run.h5"), run)
    with h5py.File(tmp_path / "run.h5") as file:
        assert np.array_equal(file[f"t0_fields/n{count}"], run[f"n{count}"])


def test_the_well_loads_fields_parameters_and_coefficients(awkward, tmp_path):
    from the_well.data import WellDataset

    for name, run in {"awkward": awkward, "no energy": solve(decay())}.items():
        (tmp_path / name).mkdir()
        run.save(tmp_path / name / "run.h5")
        data = WellDataset(path=str(tmp_path / name))
        item, model = data[4 + 2], run.equation
        assert data.metadata.field_names[0] == list(model.fields)
        assert torch.equal(item["output_fields"][0], torch.stack([u[1, 3] for u in run.fields.values()], -1))
        assert item["constant_fields"][..., 0].tolist() == RATE.tolist()
        assert item["constant_scalars"].tolist() == [np.max(value) for value in model.parameters.values()]
        energies = [] if run.energy is None else [[run.energy[1, 3].item()]]
        assert item.get("output_scalars", torch.empty(0)).tolist() == energies


def test_format_version_3_opens_and_goes_on(tmp_path):
    run = ac.load(STORED / "format-3.h5")
    assert (run.equation.rates, run.equation.equilibria) == ({"a": "-k*mu(a)"}, {"b": "b - twice"})
    assert (run.equation.energy, run.equation.terms) == ("r*a^2/2", {"twice": "2*a"})
    ac.data.resume(STORED / "format-3.h5", 1, out=tmp_path / "run.h5")
    longer = ac.load(tmp_path / "run.h5")
    assert longer.t.tolist() == [0, 0.25, 0.5, 0.75, 1]
    exact = run["a"][:, :1].numpy() * np.exp(-np.multiply.outer(np.outer([1, 2], longer.t), RATE))
    np.testing.assert_allclose(longer["a"], exact, atol=1e-5)
    np.testing.assert_allclose(longer["b"], 2 * exact, atol=2e-5)
    np.testing.assert_allclose(longer.energy, (RATE * exact**2 / 2).mean((2, 3)), atol=1e-5)


def test_a_killed_run_of_format_2_goes_on_from_its_latest_field(tmp_path):
    for suffix in ("", ".latest"):
        shutil.copy(STORED / f"killed-format-2.h5{suffix}", tmp_path / f"run.h5{suffix}")
    ac.data.resume(tmp_path / "run.h5", progress=(times := []).append)
    run = ac.load(tmp_path / "run.h5")
    assert (times, run.t.tolist()) == ([0.875, 1], [0, 1])
    torch.testing.assert_close(run.u, ac.simulate(run.equation, run.grid, run.u[:, 0], 1, dt=0.125).u)


@pytest.mark.parametrize("make", [decay, lambda: ac.Model(**AWKWARD)], ids=["no energy", "awkward"])
def test_an_interrupted_run_goes_on_from_between_its_frames(make, tmp_path, monkeypatch):
    monkeypatch.setattr(latest, "COPY_SECONDS", 0)
    monkeypatch.setattr(writing, "BLOCK_BYTES", 1)
    path, model = tmp_path / "run.h5", make()

    def interrupt(t):
        if t > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match=r"holds the field at t = 0\.75"):
        ac.data.record(path, model, GRID, start(model), 1, dt=0.125, save_every=0.5, progress=interrupt)
    solve(model, 1).save(tmp_path / "whole.h5")
    assert_same(ac.load(f"{path}.latest"), ac.load(tmp_path / "whole.h5", frames=slice(6, 7)), 1e-12)
    ac.data.resume(path, progress=(times := []).append)
    assert times == [0.875, 1]
    assert_same(ac.load(path), ac.load(tmp_path / "whole.h5", frames=slice(0, None, 4)), 1e-12)


def test_python_functions_are_given_again(tmp_path):
    path = tmp_path / "run.h5"
    model = ac.Model(
        rates={"c": "-k*r*f(c)"},
        parameters={"k": np.array([1.0, 2.0])},
        coefficients={"r": RATE},
        functions={"f": lambda c: c / 2},
    )
    solve(model).save(path)
    with pytest.raises(ValueError, match="the function 'f' of this run was the Python function"):
        ac.data.resume(path, 1)
    others = {
        r"rates\['c'\] is -k\*r\*f\(c\) there and k\*r\*f\(c\) here": model.replace(rates={"c": "k*r*f(c)"}),
        "k has other values": model.with_parameters(k=np.array([1.0, 3.0])),
        "r has other values": model.replace(coefficients={"r": 2 * RATE}),
        "batch shape": model.with_parameters(k=np.ones(3)),
        "equation is model there": ac.AllenCahn(0.2),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            ac.data.resume(path, 1, equation=other)
    ac.data.resume(path, 1, equation=ac.load(path).equation.replace(functions=model.functions))
    assert_same(ac.load(path), solve(model, 1), 1e-12)


def test_recording_a_network_keeps_no_graph(tmp_path):
    model, modes = ac.Model(rates={"c": "-net(c)"}, functions={"net": torch.nn.PReLU().double()}), set()
    options = {"progress": lambda t: modes.add(torch.is_grad_enabled())}
    ac.data.record(tmp_path / "run.h5", model, GRID, start(model), 0.5, **options)
    ac.data.resume(tmp_path / "run.h5", 1, equation=model, **options)
    assert modes == {False}
    torch.testing.assert_close(
        ac.load(tmp_path / "run.h5").u[:, -1], start(model)["c"] / np.e, rtol=0, atol=1e-3
    )


def test_a_mobility_that_is_text_comes_back(tmp_path):
    equation = ac.CahnHilliard(np.array([0.2, 0.3]), "1e-3*(1 - u^2)")
    ac.data.record(tmp_path / "run.h5", equation, GRID, start(equation)["u"], 0.25, **STEPS)
    ac.data.resume(tmp_path / "run.h5", 0.5)
    loaded = ac.load(tmp_path / "run.h5")
    assert_same(loaded, solve(equation), 1e-9)
    assert (type(loaded.equation), loaded.member(1).equation.mobility) == (ac.CahnHilliard, "1e-3*(1 - u^2)")
    assert list(ac.data.Windows(tmp_path / "run.h5")[0]) == ["u", "eps", "t"]


def test_runs_that_differ_only_in_their_values_load_as_one(tmp_path):
    run = made_up(decay(parameters={"k": 1}), (6, 5))
    run.save(tmp_path / "a.h5")
    other = decay(parameters={"k": 3}, coefficients={"r": 2 * RATE})
    dataclasses.replace(run, equation=other).save(tmp_path / "b.h5")
    both = ac.load(tmp_path).equation
    assert both.parameters["k"].tolist() == [1, 1, 3, 3]
    assert np.array_equal(both.coefficients["r"], [RATE, RATE, 2 * RATE, 2 * RATE])
    dataclasses.replace(run, equation=other.replace(rates={"a": "k*r*a"})).save(tmp_path / "c.h5")
    with pytest.raises(ValueError, match=r"cannot be read as one: rates\['a'\]"):
        ac.load(tmp_path)


def test_chunks_checksums_and_strings_of_fixed_length_are_read(awkward, tmp_path):
    """As a writer that grows its arrays in place may leave them, with one field a frame ahead."""
    awkward.save(tmp_path / "plain.h5")
    with (
        h5py.File(tmp_path / "plain.h5") as old,
        h5py.File(path := tmp_path / "run.h5", "w", libver="v110") as new,
    ):

        def copy(name, item):
            if isinstance(item, h5py.Dataset) and item.ndim:
                new.create_dataset(name, data=item, maxshape=(None,) * item.ndim, fletcher32=True)
            elif isinstance(item, h5py.Dataset):
                new[name] = item[()]

        old.visititems(copy)
        text = json.dumps(json.loads(old.attrs["acfast_run"]), ensure_ascii=False).encode()
        new.attrs["acfast_run"] = np.array(text, h5py.string_dtype(length=len(text) + 9))
        new.attrs["acfast_format"] = 3
        new["t0_fields/time"].resize(6, axis=1)
        place = new["t0_fields/φ"].id.get_chunk_info(0).byte_offset
    assert_same(ac.load(path), awkward)
    torch.testing.assert_close(ac.data.Windows(path)[5], ac.data.Windows(tmp_path / "plain.h5")[5])
    ac.data.resume(path, 0.75, out=tmp_path / "longer.h5")
    assert_same(ac.load(tmp_path / "longer.h5"), solve(awkward.equation, 0.75), 1e-12)
    (damaged := bytearray(path.read_bytes()))[place] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match="damaged"):
        ac.load(path)


def test_xarray_keeps_the_users_names(awkward):
    data = awkward.to_xarray()
    assert list(data.data_vars) == ["time", "φ", "Φ", "energy_"]
    assert (data["Φ"].dims, data["energy"].dims) == (("member_", "t", "x", "y"), ("x", "y"))
    point = data.isel(member_=1, t=2, x=3, y=4)
    assert (point["φ"], point["energy_"]) == (awkward["φ"][1, 2, 3, 4].item(), awkward.energy[1, 2].item())
    assert (point["member"], point["lambda"], point["energy"]) == (2, 0.5, RATE[3, 4])
    assert list(made_up(decay(), (6, 5)).to_xarray().data_vars) == ["a", "b"]


def test_vtk_reads_every_field(awkward, tmp_path):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    for number, run in enumerate([awkward, made_up(decay(), (6, 5))]):
        run.to_vtk(path := tmp_path / f"{number}.pvd", member=1)
        entry = ElementTree.parse(path).findall("Collection/DataSet")[2]
        (reader := vtkXMLImageDataReader(file_name=str(tmp_path / entry.get("file")))).Update()
        for name, field in run.fields.items():
            values = vtk_to_numpy(reader.GetOutput().GetPointData().GetArray(name))
            assert np.array_equal(values, field[1, 2].T.flatten())
