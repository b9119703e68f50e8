"""Each example beside the code that it replaces. The rate is in runs a second."""

import pathlib
import runpy

import pytest

EXAMPLES = sorted((pathlib.Path(__file__).parent.parent / "examples" / "drop_in").glob("*.py"))


@pytest.mark.parametrize("which", [0, 1], ids=["acfast", "replaced"])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_drop_in(path, which, contest):
    name, run = list(runpy.run_path(str(path))["contenders"]().items())[which]
    contest(f"{path.stem} (runs a second)", name, run, 1e6)
