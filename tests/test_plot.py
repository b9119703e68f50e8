import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import acfast as ac
from acfast.cli import main


def small_run(shape):
    grid = ac.Grid(shape, bc="neumann")
    return ac.simulate(
        ac.AllenCahn([0.2, 0.3]), grid, ac.initial.smooth(grid, 2, 0), 1, dt=0.5, save_every=0.5
    )


def test_an_image_comes_out_the_same_way_up(tmp_path):
    picture = np.random.default_rng(0).random((4, 6)) < 0.5
    Image.fromarray(picture).save(source := tmp_path / "in.png")
    run = tmp_path / "run.h5"
    assert (
        main(["simulate", "--eps", "0.2", "--t-end", "0", "--initial", str(source), "--out", str(run)]) == 0
    )
    figure = ac.load(run).plot(tmp_path / "out.png")
    (canvas := FigureCanvasAgg(figure)).draw()
    screen, box = np.asarray(canvas.buffer_rgba()), figure.axes[0].get_window_extent()
    rows = len(screen) - box.y1 + (np.arange(4) + 0.5) / 4 * box.height
    columns = box.x0 + (np.arange(6) + 0.5) / 6 * box.width
    red, _, blue, _ = screen[np.ix_(rows.astype(int), columns.astype(int))].T
    assert np.array_equal((red > blue).T, picture)
    assert box.width / box.height == pytest.approx(1.5)


def test_1d_gives_a_space_time_diagram_and_the_energy():
    from matplotlib import pyplot

    run = small_run(8)
    diagram, _, energy, *_ = (figure := run.plot(member=1)).axes
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)
    assert (diagram.get_xlim(), diagram.get_ylim()) == ((0, 1), (0, 1))
    assert np.array_equal(diagram.images[0].get_array(), run.u[1])
    assert np.array_equal(energy.lines[0].get_xydata(), torch.stack([run.t, run.energy[1]], 1))


def test_a_nearly_uniform_line_is_drawn_flat(tmp_path):
    grid = ac.Grid(16)
    run = ac.simulate(ac.AllenCahn(0.1), grid, ac.initial.noise(grid, seed=0, amplitude=1e-7), 0)
    assert run.plot(tmp_path / "line.png").axes[0].get_ylim() == pytest.approx((-1.1, 1.1))


def test_3d_gives_three_slices_at_the_times_asked_for(tmp_path):
    run = small_run((7, 5, 3))
    panels, u = run.plot(tmp_path / "a.pdf", times=[0.6]).axes, run.u[0, 1]
    assert panels[0].get_title() == "t = 0.5"
    for panel, expected in zip(panels, [u[:, :, 1], u[:, 2], u[3]], strict=False):
        assert np.array_equal(panel.images[0].get_array(), expected.T)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("shape", [8, (8, 6)], ids=str)
def test_an_animation_has_every_frame(shape, tmp_path):
    small_run(shape).save(tmp_path / "run.h5")
    assert main(["plot", str(tmp_path / "run.h5"), "--member", "1", "--out", str(tmp_path / "run.GIF")]) == 0
    with Image.open(tmp_path / "run.GIF") as movie:
        assert movie.n_frames == 3


def test_the_command_draws_beside_the_run_and_replaces_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small_run((8, 6)).save("run.h5")
    assert main(["plot", "run.h5"]) == main(["plot", "run.h5", "--out", "run.pvd"]) == 0
    mistakes = {
        "": "exists",
        "--member 2": "no member 2",
        "--out a.txt": "'.png'",
        "--times 9": "from 0 to 1",
    }
    for flags, message in mistakes.items():
        assert main(f"plot run.h5 {flags}".split()) == 1
        assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.h5", "run.png", "run.pvd", "run_frames"]


def names(axes):
    return [panel.get_title("left") for panel in axes if panel.get_label() == "<colorbar>"]


def run_of_a_model(shape, energy=False):
    """Three fields of unlike sizes, which grow with time."""
    t, grid = torch.arange(3).double(), ac.Grid(shape)
    ramp = torch.linspace(0, 1, grid.size).view(grid.shape) * t.view(-1, *[1] * grid.ndim) / 2
    fields = {"n1": 0.2 + 0.1 * ramp, "n2": -ramp, "T": 300 + 50 * ramp}
    model = ac.Model(rates={"n[2]": "-n", "T": "1"})
    return ac.Solution(t, fields, -t if energy else None, grid, model, "auto", None)


@pytest.mark.parametrize(("shape", "images"), [(8, 1), ((8, 6), 3), ((5, 4, 3), 9)], ids=str)
def test_each_field_has_its_panels_and_a_scale_that_fits_it(shape, images, tmp_path):
    axes = run_of_a_model(shape).plot(tmp_path / "run.png").axes
    scales = np.array([image.get_clim() for panel in axes for image in panel.images]).reshape(3, images, 2)
    ends = np.array([[0.2, 0.3], [-1, 0], [300, 350]])[:, None]
    assert (np.abs(scales - ends) <= 0.2 * np.diff(ends)).all()  # slices miss the corners of a volume
    assert names(axes) == ["n1", "n2", "T"]


def test_fields_and_groups_can_be_chosen(tmp_path):
    run = run_of_a_model((8, 6), energy=True)
    axes = run.plot(tmp_path / "n.png", fields="n", times=[2]).axes
    assert (names(axes), axes[-1].get_ylabel()) == (["n1", "n2"], "energy")
    with pytest.raises(ValueError, match="not 'c'"):
        run.plot(tmp_path / "c.png", fields=["T", "c"])


@pytest.mark.parametrize(("shape", "energy"), [(8, False), ((8, 6), True), ((5, 4, 3), False)], ids=str)
def test_an_animation_moves_every_field(shape, energy, tmp_path):
    (run := run_of_a_model(shape, energy)).save(tmp_path / "run.h5")
    axes = ac.load(tmp_path / "run.h5").plot(tmp_path / "run.gif", times=[0, 2]).axes
    shown = [part.get_array() for panel in axes for part in panel.images][:: 3 if run.grid.ndim == 3 else 1]
    for last, field in zip(
        shown or [panel.lines[0].get_ydata() for panel in axes], run.fields.values(), strict=True
    ):
        assert np.array_equal(last.T, field[2, ..., 1] if run.grid.ndim == 3 else field[2])
    with Image.open(tmp_path / "run.gif") as movie:
        assert movie.n_frames == 2
