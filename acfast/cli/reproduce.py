"""Repeat a paper's experiments, or the solver's validation, and write the tables and figures into a folder.

The quick budget takes a few minutes. The full one of iinn and scadnn is the paper's, and takes days on a CPU.

examples:
  acfast reproduce scadnn
  acfast reproduce iinn --budget full --out iinn-full/
  acfast reproduce validation
"""

import argparse
import errno
import importlib
import pkgutil
from pathlib import Path

from acfast import reproduce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    papers = [name for _, name, _ in pkgutil.iter_modules(reproduce.__path__) if not name.startswith("_")]
    add = parser.add_argument
    add("paper", choices=papers)
    add("--budget", choices=["quick", "full"], default="quick", help="(default: quick)")
    add("--out", type=Path, help="the folder to write into (default: PAPER-BUDGET)")
    add("--overwrite", action="store_true", help="replace an earlier report in that folder")


def run(options: argparse.Namespace) -> None:
    out = options.out or Path(f"{options.paper}-{options.budget}")
    if out.exists() and any(out.iterdir()) and not options.overwrite:
        raise FileExistsError(
            errno.EEXIST, "The folder is not empty; choose another, or add --overwrite", str(out)
        )
    importlib.import_module(f"{reproduce.__name__}.{options.paper}").run(options.budget, out)
    print(f"{out / 'report.md'} has these tables and figures")
