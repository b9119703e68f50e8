"""Grids, potentials and initial fields."""

import copy
import dataclasses
import functools
import pickle

import numpy as np
import oracle
import pytest
import torch

import acfast as ac
from acfast import initial

FAMILIES = [initial.noise, initial.smooth, functools.partial(initial.droplets, eps=0.02)]


def test_periodic_points_start_at_the_bound_and_walled_ones_at_cell_centres():
    grid = ac.Grid((4, 2), bounds=[(-1, 1), (0, 3)], bc=["periodic", "neumann"])
    x, y = grid.coords()
    assert (grid.shape, grid.spacing, x.dtype, y.shape) == ((4, 2), (0.5, 1.5), torch.float64, (4, 2))
    assert x[:, 0].tolist() == [-1, -0.5, 0, 0.5]
    assert y[0].tolist() == [0.75, 2.25]


def test_a_grid_is_an_immutable_value():
    grid = ac.Grid(np.array([4, 8]), spacing=(0.25, 0.125), bc=ac.Dirichlet())
    assert {grid} == {ac.Grid((4, 8), bc="dirichlet"), pickle.loads(pickle.dumps(grid)), copy.deepcopy(grid)}
    assert grid != ac.Grid((4, 8))
    with pytest.raises(dataclasses.FrozenInstanceError):
        grid.shape = (2, 2)


def test_the_default_double_well():
    assert ac.DoubleWell().coefficients == (0.25, 0, -0.5, 0, 0.25)


def test_a_double_well_has_its_wells_and_barrier_and_agrees_with_its_expansion():
    potential, u = ac.DoubleWell((0.3, 0.7), 0.008), np.linspace(0, 1, 11)
    np.testing.assert_allclose(potential(u), 5 * (u - 0.3) ** 2 * (0.7 - u) ** 2, atol=1e-15)
    for order in range(6):
        np.testing.assert_allclose(
            potential.derivative(u, order), oracle.bulk(u, potential, order), atol=1e-12
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seed_fixes_each_member(family):
    grid = ac.Grid((16, 12), bc=["periodic", ac.Dirichlet(1, -1)])
    u = family(grid, (2, 3), seed=7)
    assert (u.shape, u.dtype) == ((2, 3, 16, 12), torch.float32)
    assert torch.equal(u[0], family(grid, 3, seed=7))
    assert torch.equal(u[0, 0], family(grid, seed=7, dtype=torch.float64).float())
    assert not torch.equal(u[0, 0], u[0, 1])
    assert not torch.equal(u[0, 0], family(grid, seed=8))
    assert not torch.equal(family(grid), family(grid))
    assert family(grid, 0).shape == (0, 16, 12)


def test_noise_is_uniform():
    u = initial.noise(ac.Grid(100_000), seed=0, amplitude=0.3, mean=0.5)
    assert [float(x) for x in (u.min(), u.mean(), u.max(), u.std())] == pytest.approx(
        [0.2, 0.5, 0.8, 0.1732], abs=2e-3
    )


def test_smooth_fields_are_smooth_across_the_seam():
    u = initial.smooth(ac.Grid(1000), 4, seed=0, amplitude=0.8)
    assert u.abs().amax(-1).tolist() == pytest.approx([0.8] * 4)
    assert (u - u.roll(1, -1)).abs().max() < 0.03


def test_a_droplet_has_its_area_wherever_it_falls():
    grid = ac.Grid((200, 200))
    u = initial.droplets(grid, 5, seed=0, eps=0.01, count=1, radius=(0.3, 0.3001))
    assert ((u > 0).sum((1, 2)) * grid.cell_volume).tolist() == pytest.approx([np.pi * 0.09] * 5, rel=5e-3)
