"""Times each command as a shell runs it, beside the import of torch that all but `--help` must wait for."""

import shlex
import subprocess
import sys
import time

import pytest

# Each group runs in order in one folder, since its later commands read what the earlier ones wrote.
GROUPS = {
    "start": ["--version", "info"],
    "tiny": [
        "simulate --shape 16 --eps 0.1 --t-end 1 --save-every 0.1 --out run.h5",
        "plot run.h5",
        "dataset --shape 16 --eps 0.1 --count 4 --t-end 1 --out data",
        "train --shape 16 --eps 0.1 --dt 0.01 --out model.h5",
        "rollout model.h5 --steps 10 --out learned.h5",
        "train --data run.h5 --epochs 1 --out fluxes.h5",
        "steady --shape 16 --eps 0.1 --bc neumann --out network.h5",
        "steady --method classical --shape 16 --eps 0.1 --out classical.h5",
    ],
    "odd": [
        "simulate --shape 61 67 --eps 0.03 --bc periodic neumann --t-end 20 --save-every 0.2 --out run.h5",
        "plot run.h5 --out run.gif",
        "plot run.h5 --out run.pvd",
        "dataset --shape 31 --eps 0.05 --count 50000 --t-end 1 --out data",
        "plot data --member 49999",
        "train --shape 61 67 --eps 0.03 --dt 0.01 --out model.h5",
        "rollout model.h5 --steps 5000 --out learned.h5",
    ],
    "large": [
        "simulate --shape 2048 2048 --eps 0.001 --t-end 2 --save-every 0.5 --out run.h5",
        "plot run.h5",
        "train --shape 1024 1024 --eps 0.002 --dt 0.01 --out model.h5",
        "rollout model.h5 --steps 50 --every 10 --out learned.h5",
        "steady --shape 1024 1024 --eps 0.01 --bc neumann --out network.h5",
    ],
    **{paper: [f"reproduce {paper}"] for paper in ("validation", "iinn", "scadnn")},
}


@pytest.mark.parametrize("group", GROUPS)
def test_commands(group, tmp_path, capsys):
    lines = ["-c 'import torch'"] * (group == "start") + [f"-m acfast {line}" for line in GROUPS[group]]
    for line in lines:
        started = time.perf_counter()
        subprocess.run([sys.executable, *shlex.split(line)], cwd=tmp_path, capture_output=True, check=True)
        with capsys.disabled():
            print(f"\n{time.perf_counter() - started:7.2f} s  {line.removeprefix('-m ')}", end="")
