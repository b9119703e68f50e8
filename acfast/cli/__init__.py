"""The `acfast` command. Each public module here is a subcommand, with `add_arguments` and `run`.

They import torch only inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import pkgutil
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import acfast

_EXAMPLES = """examples:
  acfast simulate --shape 256 256 --eps 0.01 --bc neumann --t-end 100 --save-every 1 --out run.h5
  acfast plot run.h5 --out run.png
  acfast dataset --shape 64 64 --eps 0.02 --count 1000 --t-end 10 --save-every 1 --out data/
  acfast simulate --help
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        self._negative_number_matcher = re.compile(r"-[^-]")  # -1e-3 and -tanh(x) are values, not flags

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            options.run(options)
    except KeyboardInterrupt as interrupt:
        _say("interrupted", interrupt)
        return 130
    except (ValueError, OSError, MemoryError, RuntimeError, ModuleNotFoundError) as error:
        named = isinstance(error, OSError) and error.filename
        _say(f"{error.filename}: {error.strerror}" if named else str(error) or repr(error), error)  # type: ignore[union-attr]
        return 1
    return 0


def _parser() -> _Parser:
    parser = _Parser(prog="acfast", description=acfast.__doc__, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"acfast {acfast.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for _, name, _ in pkgutil.iter_modules(__path__):
        if not name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{name}")
            text = module.__doc__ or ""
            command = commands.add_parser(name, help=text.partition("\n")[0], description=text)
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def _say(message: str, error: BaseException | None = None) -> None:
    """One line on standard error, with the notes that `error` has gathered."""
    line = "; ".join([message, *getattr(error, "__notes__", [])])
    print("acfast:", *line.splitlines(), file=sys.stderr)
