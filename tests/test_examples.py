"""The examples, and the Python in the README and docs."""

import pathlib
import re
import runpy

import numpy as np
import pytest

ROOT = pathlib.Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/drop_in/*.py")), ids=lambda path: path.stem)
def test_an_example_agrees_with_the_code_that_it_replaces(path):
    ours, theirs = (run() for run in runpy.run_path(str(path))["contenders"](32).values())
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs_and_its_assertions_hold(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in path.read_text()
    runpy.run_path(str(path))["main"]()


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_python_on_a_page_runs_and_its_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert "assert " in code
    exec(compile(code, str(page), "exec"), {})
