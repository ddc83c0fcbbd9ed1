"""The `thalweg` command.

Each command is the module of its name, with `configure(parser)` and `run(args)`. `run` may return an exit
status. Only the chosen module is imported, and it imports the library inside `run`, so help is instant.
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from thalweg import __version__
from thalweg.support.errors import InputError, ThalwegError
from thalweg.support.formatting import use_argument_labels
from thalweg.support.progress import print_to_stderr

COMMANDS = {
    "fit": "learn to predict one column of a table",
    "predict": "add a model's predictions to a table",
    "export": "write a model as ONNX",
    "optimize": "find the best settings for a fitted table",
    "suggest": "choose the next experiments for a fitted table",
    "solve": "solve an .nl, .lp or .mps problem",
    "compare": "run problems through several solvers",
    "chillers": "dispatch a cooling plant for the least power",
    "rain": "count rainy days per month for an area",
    "demo": "run a worked example",
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def _dispatch_command(arguments: Sequence[str]) -> int:
    has_command = bool(arguments) and arguments[0] in COMMANDS
    if "-AMPL" in arguments or (not has_command and ("-s" in arguments or "-=" in arguments)):
        return import_module("thalweg.cli.ampl").run(arguments) or 0
    parser = _ArgumentParser(prog="thalweg", description="Learn from a table, then find the best settings.")
    parser.add_argument("-v", "--version", action="version", version=f"thalweg {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    flags: dict[str, str] = {}
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments and arguments[0] == name:
            module = import_module(f"thalweg.cli.{name}")
            module.configure(subparser)
            subparser.add_argument("--json", action="store_true", help="print the result as one JSON object")
            subparser.set_defaults(run=module.run)
            options = [action for action in subparser._actions if action.option_strings]
            flags = {option.dest: option.option_strings[-1] for option in options}
            flags |= {f"{o.dest}={o.const}": o.option_strings[-1] for o in options if o.nargs == 0}
    args = parser.parse_args(arguments or ["--help"])
    with use_argument_labels(flags):
        return args.run(args) or 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv[1:]`) and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may be unable to encode users' names
    try:
        exit_status = _dispatch_command(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)  # stdout may be closed
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Keep the interpreter's final flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ThalwegError, OSError) as error:
        print_to_stderr(f"thalweg: {re.sub(r'^.Errno [0-9]+. ', '', str(error))}")
        return 2
    except MemoryError:
        print_to_stderr("thalweg: out of memory. Try a smaller input or a larger machine.")
        return 2
    except KeyboardInterrupt:
        print_to_stderr("thalweg: interrupted")
        return 130
    return exit_status
