"""Initial fields from formulas and files."""

import math
import pickle

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

import acfast as ac
from acfast.data import Formula, read_field

X = torch.linspace(-1, 2, 7, dtype=torch.float64)
VALUES = np.random.default_rng(0).uniform(-1, 1, (5, 4))
PICTURE = np.array([[1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 0, 0]], dtype=bool)  # rows from the top
UPRIGHT = [[1, 1, 1], [1, -1, 1], [-1, -1, 1], [-1, -1, -1]]  # columns from the left, each from the bottom


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("x^2 + 1", lambda x: x * x + 1),
        (" -x**2 * cos(pi * x)", lambda x: -x * x * math.cos(math.pi * x)),
        ("tanh(x / sqrt(2))", lambda x: math.tanh(x / math.sqrt(2))),
        ("1 / 2", lambda x: 0.5),
        ("(x > 0) - (x >= 1)", lambda x: (x > 0) - (x >= 1)),
        ("where((0 < x) & (x < 1) | (x > 1.7), 1, -1)", lambda x: 1 if 0 < x < 1 or x > 1.7 else -1),
        ("max(x, 0, x % 0.75)", lambda x: max(x, 0, x % 0.75)),
    ],
)
def test_a_formula_means_what_it_says(text, function):
    formula = pickle.loads(pickle.dumps(Formula(text, ("x",))))
    assert formula(X).tolist() == pytest.approx([function(x) for x in X.tolist()])


@pytest.mark.parametrize(
    "text",
    [
        "x.sum()",
        "open('a', 'w')",
        "x[0]",
        "2x",
        "x; x",
        "",
        "y",
        "0 < x < 1",
        "x and x",
        "sin",
        "sin(x, x)",
        "9^9^9",
        "1j",
    ],
)
def test_anything_else_is_refused_by_name(text):
    with pytest.raises(ValueError, match="the formula"):
        Formula(text, ("x",))(X)


@given(st.lists(st.sampled_from([*"x12.+-*/^%()<&, ", "sin(", "max(", "pi", "sin"]), max_size=8).map("".join))
def test_any_text_gives_a_field_or_a_clear_error(text):
    try:
        assert Formula(text, ("x",))(X).shape == X.shape
    except ValueError as error:
        assert repr(text) in str(error)  # noqa: PT017


def save_matlab_7_3(path, array):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("u", data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "a.npy": np.save,
    "a.npz": lambda path, array: np.savez(path, u=array, eps=0.1),
    "a.mat": lambda path, array: scipy.io.savemat(path, {"u": array, "eps": 0.1, "note": "text"}),
    "struct.mat": lambda path, array: scipy.io.savemat(path, {"state": {"u": array}}),
    "large.mat": save_matlab_7_3,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.asfortranarray(VALUES), VALUES),
        (VALUES.astype(">f8"), VALUES),
        (VALUES[:1], VALUES[0]),
        (VALUES[:, :1], VALUES[:, 0]),
        (VALUES > 0, np.sign(VALUES)),
        ((VALUES > 0).astype(np.uint8) * 255, np.sign(VALUES)),
        ((VALUES > 0) + 1, np.sign(VALUES)),
        (VALUES.round().astype(np.int8), VALUES.round()),
    ],
    ids=["fortran", "big-endian", "row", "column", "boolean", "bytes", "labels", "integers"],
)
def test_arrays(name, array, expected, tmp_path):
    SAVERS[name](tmp_path / name, array)
    path = (tmp_path / name).rename(tmp_path / f"my field {name.upper()}")
    assert np.array_equal(read_field(path), expected)


def test_a_sparse_matrix(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"u": scipy.sparse.csc_array(VALUES)})
    assert np.array_equal(read_field(tmp_path / "a.mat"), VALUES)


def coloured(dark, light):
    return Image.fromarray(np.where(PICTURE[..., None], light, dark).astype(np.uint8))


IMAGES = {
    "bits": Image.fromarray(PICTURE),
    "12-in-16-bits": Image.fromarray(PICTURE.astype(np.uint16) * 3000 + 500),
    "rgb": coloured([90, 0, 40], [10, 200, 90]),
    "palette": coloured([90, 0, 40], [10, 200, 90]).quantize(2),
    "transparent": coloured([0, 0, 0, 255], [0, 0, 0, 0]),
}


@pytest.mark.parametrize("name", ["a.png", "A B.TIF"])
@pytest.mark.parametrize("kind", IMAGES)
def test_images_are_upright_with_light_as_the_upper_phase(kind, name, tmp_path):
    IMAGES[kind].save(tmp_path / name, compression="tiff_lzw")
    assert read_field(tmp_path / name).tolist() == UPRIGHT


@pytest.mark.parametrize("channels", [2, 3, 4], ids=["grey and alpha", "rgb", "rgba"])
def test_a_png_keeps_all_16_bits(channels, tmp_path):
    levels = 30_000 + np.arange(12, dtype=np.uint16).reshape(3, 4)  # all one level in 8 bits
    samples = np.dstack([levels] * channels)
    if channels != 3:
        samples[..., -1] = 65535
        samples[0, 0, -1], levels[0, 0] = 0, 65535
    path = tmp_path / "a.png"
    path.write_bytes(data := imagecodecs.png_encode(samples))
    assert read_field(path, values="keep").numpy() * 257 == pytest.approx(levels[::-1].T, abs=1e-6)

    tags = Image.Exif()
    tags[0x0112] = 6  # to be shown turned clockwise
    with path.open("wb") as file:
        file.write(data[:33])
        PngImagePlugin.putchunk(file, b"eXIf", tags.tobytes()[6:])
        file.write(data[33:])
    assert read_field(path, values="keep").numpy() * 257 == pytest.approx(levels[::-1, ::-1], abs=1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_image_is_turned_as_its_tag_says(name, tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(np.rot90(PICTURE) * np.uint8(255)).save(tmp_path / name, exif=tags)
    assert read_field(tmp_path / name).tolist() == UPRIGHT


def test_a_stack_is_a_volume_between_the_phases_of_the_potential(tmp_path):
    first, second = (Image.fromarray(PICTURE * np.float32(level)) for level in (4000, 1000))
    first.save(tmp_path / "a.tiff", save_all=True, append_images=[second])
    light = (np.array(UPRIGHT) + 1) / 2
    u = read_field(tmp_path / "a.tiff", ac.DoubleWell((0.3, 0.7)))
    np.testing.assert_allclose(u, np.stack([0.3 + 0.4 * light, 0.3 + 0.1 * light], -1))
    u = read_field(tmp_path / "a.tiff", ac.FloryHuggins(1, 2), threshold=2000)
    assert u[..., 0].sign().tolist() == UPRIGHT
    assert u[..., 1].unique().tolist() == pytest.approx([-0.957504])  # u = tanh 2u


@pytest.mark.parametrize(
    ("pages", "dtype", "options"),
    [
        (1, bool, {}),
        (1, np.float64, {}),
        (
            5,
            np.uint16,
            {"ome": True, "compression": "lzw", "photometric": "minisblack", "metadata": {"axes": "ZYX"}},
        ),
        (1, np.float32, {"compression": "zstd", "predictor": True}),
        (3, np.uint16, {"photometric": "rgb", "planarconfig": "separate"}),  # as tifffile saves three pages
        (5, np.uint8, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    ],
)
def test_tiffs_of_scientific_software(pages, dtype, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([PICTURE] * pages).squeeze().astype(dtype), **options)
    assert np.array_equal(read_field(tmp_path / "a.tif"), np.stack([UPRIGHT] * pages, -1).squeeze())


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PICTURE * 0.5, {}),
        ((PICTURE * 100 - 50).astype("i1"), {}),
        (np.stack([PICTURE * np.uint16(100)] * 3, -1), {"photometric": "rgb"}),
        (~PICTURE * np.uint16(9), {"photometric": "miniswhite"}),
        (PICTURE * np.uint8(9), {}),
    ],
    ids=["float64", "signed", "dim 16-bit colour", "white is zero", "8-bit"],
)
def test_plain_tiffs_keep_their_depth_and_drop_their_thumbnail(values, options, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(values, metadata=None, **options)
        file.write(np.ones((2, 2), "u1"), metadata=None, subfiletype=1)
    assert read_field(tmp_path / "a.tif").tolist() == UPRIGHT


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_a_shallow_one(orientation, tmp_path):
    for kind in ("u1", "u2"):
        tag = (0x0112, "H", 1, orientation)
        tifffile.imwrite(tmp_path / f"{kind}.tif", PICTURE.astype(kind), metadata=None, extratags=[tag])
    assert torch.equal(read_field(tmp_path / "u2.tif"), read_field(tmp_path / "u1.tif"))


def test_an_ambiguous_file_names_the_choices(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"x": np.arange(5), "uu": VALUES, "mask": 1.0 * (VALUES > 0)})
    with pytest.raises(ValueError, match=r"--variable among x \(5\), uu \(5 x 4\), mask"):
        read_field(path)
    assert np.array_equal(read_field(path, variable="uu"), VALUES)
    for name in ("x", "mask"):
        with pytest.raises(ValueError, match=r"--values stretch .* --threshold LEVEL, or --values keep"):
            read_field(path, variable=name)
    assert read_field(path, variable="x", values="stretch").tolist() == [-1, -0.5, 0, 0.5, 1]
    assert read_field(path, variable="x", values="keep").tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, [0, np.nan]), "NaN"),
        ("a.npy", lambda path: np.save(path, [1j, 2]), "no array of real numbers"),
        ("a.npy", lambda path: np.save(path, {"u": VALUES}), "cannot be read as plain arrays"),
        ("a.mat", lambda path: path.write_text("1 2 3"), "cannot be read as plain arrays"),
        ("a.png", lambda path: path.write_text(""), "cannot be read as an image"),
        ("a.png", Image.new("L", (3, 3)).save, "no two phases"),
        (
            "a.tif",
            lambda path: tifffile.imwrite(path, np.ones((2, 2, 5, 5), "u1"), imagej=True),
            "axes are ZCYX",
        ),
        ("a.csv", lambda path: path.write_text("1,2"), "must be one of '.npy'"),
    ],
)
def test_a_useless_file_says_why(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        read_field(tmp_path / name)
