"""Model files, the starts of fields, and the models that acfast ships."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

import acfast as ac
from acfast.data.starts import Starts

DIFFUSION = '''# A comment, with φ
energy = """
u^2/2
"""
[rates]
u = "div(D*grad(mu(u))) - k*u"
[parameters]
k = 0.5
[coefficients]
D = "1 + x"
'''
GRID = ac.Grid((6, 4), spacing=1)
FIELDS = ac.Model({"c": "-k*c", "n[3]": "-n"}, parameters={"k": 2})


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(model=FIELDS, batch=(), seed=0, **texts):
    return Starts(model, {"c": "0", "n": "0"} | texts)(GRID, batch, seed, torch.float64)


@pytest.mark.parametrize("coefficient", ["1 + x", "D.npy", "both.npz:variable=D"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_is_the_model_that_python_makes(coefficient, encoding, newline, tmp_path):
    (folder := tmp_path / "a folder").mkdir()
    D = 1 + GRID.coords()[0].numpy()
    np.save(folder / "D.npy", D)
    np.savez(folder / "both.npz", D=D, other=-D)
    (folder / "m.toml").write_text(DIFFUSION.replace("1 + x", coefficient), encoding, newline=newline)
    typed = ac.Model({"u": "div(D*grad(u)) - u/2"}, coefficients={"D": D})
    u0 = ac.initial.noise(GRID, seed=0, dtype=torch.float64)
    ours, theirs = (
        ac.simulate(m, GRID, u0, 0.1, rtol=1e-7).u for m in (ac.Model.load(folder / "m.toml"), typed)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DIFFUSION.replace("[parameters]", "[paramters]"), "did you mean 'parameters'"),
        (DIFFUSION + "[grid]\nspaceing = 1", "did you mean 'spacing'"),
        (DIFFUSION + "[grid]\nbc = 'open'", "bc must be"),
        (DIFFUSION + "[grid]\nshape = [4.5]", "shape must be an integer"),
        (DIFFUSION + "[run]\nt_end = '5'", "t_end must be a real number"),
        (DIFFUSION + "[run]\ndt = 1\nrtol = 0.1", "not both"),
        (DIFFUSION + "[initial]\nU = 0", "did you mean 'u'"),
        (DIFFUSION + "[initial]\nu = [1, 2]", "a number, or text"),
        (DIFFUSION + "[terms]\nD = 1", "given twice"),
        (DIFFUSION + "[functions]\nf = 'math.sin'", "cannot hold functions"),
        ("t_end = 5\n" + DIFFUSION, "belongs under [run]"),
        ("[rates]\nu = '-mu(u)'\nenergy = 'u^2'", "before the first table"),
        ("[rates]\nn[4] = '-n'", "line 2, column 2): \"n[4] = '-n'\"; in TOML"),
        ("rates = '-u'", "must be a table"),
        ("", "at least one field"),
        (DIFFUSION.replace("0.5", "'1/2'"), "goes under [terms]"),
        (DIFFUSION.replace("k*u", "kk*u"), "did you mean 'k'"),
        (DIFFUSION.replace("k*u", "open('made', 'w')"), "the formula"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "at most 1 MiB", id="long"),
    ],
)
def test_a_mistake_is_named_with_the_file(text, message, tmp_path):
    (tmp_path / "m.toml").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"^m.toml: .*{re.escape(message)}"):
        ac.Model.load("m.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["m.toml"]


def test_a_wrong_name_or_encoding(tmp_path):
    with pytest.raises(FileNotFoundError, match="did you mean 'ostwald'"):
        ac.Model.load("oswald")
    (tmp_path / "m.toml").write_text(DIFFUSION, "utf-16")
    with pytest.raises(ValueError, match="UTF-8"):
        ac.Model.load("m.toml")


def test_each_field_of_a_group_has_its_own_seed_and_number():
    fields = started(n="noise:mean=1", n2="i + k*x + c", c="n1", batch=(2,))
    assert torch.equal(fields["n2"], 2 + 2 * GRID.coords()[0] + fields["n1"])
    assert not torch.equal(fields["n1"], fields["n3"])
    assert torch.equal(fields["n3"][0], started(n3="noise:mean=1")["n3"])
    assert not torch.equal(fields["n3"][0], started(n3="noise:mean=1", seed=1)["n3"])


def test_pictures_and_families_are_mapped_onto_given_phases():
    Image.fromarray(np.eye(4, 6, dtype=np.uint8) * 200).save("a.png")
    assert started(c="a.png")["c"].unique().tolist() == [0, 1]
    assert started(c="a.png:threshold=100,phases=0.2:0.7")["c"].unique().tolist() == [0.2, 0.7]
    c = started(c="droplets:count=1,radius=1:2,eps=0.01,phases=2:5")["c"]
    assert (c.min(), c.max()) == pytest.approx((2, 5))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"c": "n1", "n1": "c"}, "circle"),
        ({"c": "z"}, "no such axis"),
        ({"c": "__import__('os')"}, "the formula"),
        ({"c": "a.png:level=3"}, "has no option 'level'"),
        ({"c": "noise:phases=1"}, "must be a pair"),
    ],
)
def test_bad_starts(texts, message):
    with pytest.raises(ValueError, match=message):
        started(**texts)
