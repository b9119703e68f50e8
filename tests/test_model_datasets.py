"""Data sets of models with several fields."""

import h5py
import numpy as np
import pytest
import torch
from test_datasets import contents

import acfast as ac
from acfast.data import plan, writing
from acfast.data.starts import field_seed

GRID = ac.Grid((6, 4))
RATE = np.linspace(0.5, 1.5, 24).reshape(6, 4)
INITIAL = {"n": "noise:mean=0.5", "n3": RATE, "T": [1000.0, "noise:mean=1000,amplitude=0.5"]}


def model(**changes):
    rates = {"n[3]": "-eps*r*n", "T": "1000 - T"}
    return ac.Model(rates=rates, **{"parameters": {"eps": 2}, "coefficients": {"r": RATE}} | changes)


def generate(folder, equation=None, count=10, **changes):
    settings = {"save_every": 0.25, "initial": INITIAL, "split": (4, 0, 1), "seed": 3} | changes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_CHUNK_MEMBERS", 2)
        patch.setattr(plan, "_SHARDS", 2)
        patch.setattr(writing, "BLOCK_BYTES", 2 * 2 * 4 * GRID.size * 4)
        ac.data.generate(folder, equation or model(), GRID, count, 0.5, **settings)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("data"), eps_range=(1, 2), threads=1)


@pytest.fixture(scope="module")
def whole(folder):
    return ac.load(folder)


def test_each_field_starts_as_asked_and_follows_the_model(folder, whole):
    assert (list(whole.fields), whole.shape, whole.energy) == (["n1", "n2", "n3", "T"], (10, 3, 6, 4), None)
    assert len(torch.cat([whole["n1"], whole["n2"]])[:, 0].unique(dim=0)) == 20
    assert (whole["n3"][:, 0] == torch.tensor(RATE).float()).all()
    assert (whole["T"][::2, 0] == 1000).all()
    with h5py.File(folder / "data/test/shard-00000.h5") as file:
        seed = field_seed(whole.equation, "n2", int(file["acfast/seed"][1]))
    assert torch.equal(whole["n2"][9, 0], ac.initial.noise(GRID, None, seed, mean=0.5))
    assert 0.25 < (whole["T"][1::2, 0] - 1000).abs().max() <= 0.5
    eps = whole.equation.parameters["eps"]
    assert len(eps.unique()) == 10
    exact = whole["n1"][:, :1].numpy() * np.exp(-np.multiply.outer(np.outer(eps, whole.t), RATE))
    np.testing.assert_allclose(whole["n1"], exact, atol=1e-3)


def test_statistics_are_of_each_field_even_beside_a_large_mean(folder, whole):
    for name, field in whole.fields.items():
        expected, train = {}, field[:8].double().numpy()
        for suffix, u in {"": train, "_delta": np.diff(train, axis=1)}.items():
            values = {"mean": u.mean(), "std": u.std(), "rms": np.sqrt(np.mean(u**2))}
            expected |= {key + suffix: value for key, value in values.items()}
        assert ac.data.statistics(folder, name) == pytest.approx(expected, rel=1e-4)
        assert ac.data.statistics(folder)["std"][name] == pytest.approx(expected["std"], rel=1e-4)
    with pytest.raises(ValueError, match="field must be one of"):
        ac.data.statistics(folder, "u")


def test_windows_have_a_key_for_each_name(folder, whole):
    item = ac.data.Windows(folder)[5 * 2 + 1]
    expected = {name: field[5, 1:] for name, field in whole.fields.items()} | {"t": whole.t[1:]}
    expected |= {"eps": whole.equation.parameters["eps"][5].float(), "r": torch.tensor(RATE).float()}
    torch.testing.assert_close(item, expected, rtol=0, atol=0)


def test_the_well_normalises_each_field_and_coefficient(folder, whole):
    from the_well.data import WellDataset
    from the_well.data.normalization import ZScoreNormalization

    normalised = {"use_normalization": True, "normalization_type": ZScoreNormalization}
    item = WellDataset(path=str(folder), well_split_name="train", **normalised)[5 * 2 + 1]
    expected = [(u[5, 2] - u[:8].mean()) / u[:8].std(correction=0) for u in whole.fields.values()]
    torch.testing.assert_close(item["output_fields"][0], torch.stack(expected, -1), rtol=0, atol=1e-3)
    np.testing.assert_allclose(item["constant_fields"][..., 0], (RATE - 1) / RATE.std(), atol=1e-6)


def test_threads_and_a_second_attempt_do_not_change_a_bit(folder, tmp_path):
    generate(tmp_path, eps_range=(1, 2), threads=3)
    (tmp_path / "data/train/shard-00001.h5").unlink()
    assert contents(generate(tmp_path, eps_range=(1, 2))) == contents(folder)


def test_one_function_may_give_all_fields(tmp_path):
    def together(grid, batch, seed):
        u = ac.initial.noise(grid, batch, seed)
        return {"n": u, "T": -u}

    run = ac.load(generate(tmp_path, count=2, initial=[together, {"n": 1, "T": 2}], split=None))
    assert torch.equal(run["n2"][0, 0], -run["T"][0, 0])
    assert (run["n2"][0, 0].std() > 0, run["T"][1, 0].unique().tolist()) == (True, [2])


def test_a_formula_may_use_the_other_starts(tmp_path):
    run = ac.load(generate(tmp_path, count=2, initial={"n": "noise", "n3": 2, "T": "x + n3*n1"}, split=None))
    torch.testing.assert_close(run["T"][:, 0], GRID.coords()[0].float() + 2 * run["n1"][:, 0])
    assert run.initial == "n1=noise;n2=noise;n3=2.0;T=x + n3*n1"


def test_changed_arrays_formulas_and_functions_count_as_other_settings(tmp_path):
    def attempt(rate="-r*f(c, c)*net(c)", r=RATE, c=RATE, strength=1.0, weight=0.25):
        functions = {"f": lambda a, b: strength * a * b, "net": torch.nn.PReLU(init=weight)}
        equation = ac.Model(rates={"c": rate}, coefficients={"r": r}, functions=functions)
        generate(tmp_path, equation, 1, initial=c, split=None)

    attempt()
    attempt()
    assert ac.data.statistics(tmp_path)["mean"] == pytest.approx(ac.load(tmp_path).u.mean())
    for change in [{"r": 2 * RATE}, {"c": RATE / 2}, {"strength": 2.0}, {"weight": 0.5}]:
        with pytest.raises(FileExistsError, match="functions is"):
            attempt(**change)
    with pytest.raises(FileExistsError, match=r"rates\['c'\] is"):
        attempt("r*f(c, c)*net(c)")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": None}, "so give initial"),
        ({"initial": "noise"}, "must be a dict with an entry for each of n1, n2, n3, T"),
        ({"initial": {"n": 1}}, "no entry for T"),
        ({"initial": {"n": 1, "T": 1, "n4": 1}}, "no field 'n4'"),
        ({"initial": {"n": 1, "T": []}}, "at least one"),
        ({"initial": {"n": 1, "T": np.ones(4)}}, r"give T the shape \(6, 4\)"),
        ({"initial": {"n": "eps*x", "T": 1}, "eps_range": (1, 2)}, "cannot use eps"),
        ({"equation": lambda: model(parameters={"eps": np.ones(10)})}, "takes one eps"),
        ({"equation": lambda: model(coefficients={"r": np.ones((10, 6, 4))})}, "takes one r"),
        (
            {"equation": lambda: model(parameters={}, terms={"eps": "1"}), "eps_range": (1, 2)},
            "parameter eps",
        ),
    ],
)
def test_a_mistake_is_caught_before_anything_is_written(change, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        generate(tmp_path / "new", **change | {"equation": change.get("equation", model)()})
    assert not list(tmp_path.iterdir())
