"""The `acfast` command. Each subcommand is a module with `add_arguments` and `run`.

They import torch only inside `run`, so that `--help` answers at once.
"""

import argparse
import sys
from collections.abc import Sequence

import acfast
from acfast.cli import info, simulate

_COMMANDS = {"simulate": simulate, "info": info}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="acfast", description=acfast.__doc__)
    parser.add_argument("--version", action="version", version=f"acfast {acfast.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        text = module.__doc__ or ""
        formatter = argparse.RawDescriptionHelpFormatter
        module.add_arguments(
            commands.add_parser(
                name, help=text.partition("\n")[0], description=text, formatter_class=formatter
            )
        )
    options = parser.parse_args(argv)
    try:
        _COMMANDS[options.command].run(options)
    except KeyboardInterrupt:
        print("acfast: interrupted", file=sys.stderr)
        return 130
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        print(f"acfast: {error}", file=sys.stderr)
        return 1
    return 0
