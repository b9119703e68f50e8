"""Imports go one way."""

import ast
import graphlib
import pathlib

import acfast

ROOT = pathlib.Path(acfast.__file__).parent


def imported(path):
    """Also within functions, where a circle would not fail at once."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_results_files_and_pictures_import_each_other_in_no_circle():
    paths = [ROOT / "_frames.py", ROOT / "solution.py", ROOT / "plot.py", *ROOT.glob("data/[!_]*.py")]
    graph = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): set(imported(path)) for path in paths
    }
    graphlib.TopologicalSorter(graph).prepare()
    assert not [name for name in graph["acfast.plot"] if name.startswith(("acfast.data", "acfast.solution"))]


def test_the_solvers_know_a_problem_only_as_a_system():
    entrances = {"__init__", "run", "simulation", "steady"}
    for path in ROOT.glob("solvers/*.py"):
        names = {name for name in imported(path) if not name.startswith("acfast.systems.base")}
        known = [
            name
            for name in names
            if name.startswith(("acfast.potentials", "acfast.equations", "acfast.systems"))
        ]
        assert path.stem in entrances or not known, path
        assert not [name for name in names if name.startswith(("acfast.ops._", "acfast_kernels"))], path
    for path in ROOT.glob("systems/*.py"):
        assert not [name for name in imported(path) if name.startswith("acfast.solvers")], path
