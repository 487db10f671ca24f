"""The `onnxkiln` command.

Each subcommand is the module of its name, with `add_arguments(parser)` and `run(args) -> Exit`.
Only the chosen one is imported: that keeps start-up quick, also for the compile processes of a
server, which import the main script again.
"""

from __future__ import annotations

import argparse
import errno
import importlib
import io
import os
import platform
import signal
import sys
from collections.abc import Sequence

from onnxkiln.basics.files import BAD_PATH
from onnxkiln.basics.interpreter import tune_for_compiling
from onnxkiln.basics.postponing import postpone
from onnxkiln.basics.version import VERSION
from onnxkiln.cli.exits import FAULT_ADVICE, CommandError, Exit, print_traceback_if_wanted
from onnxkiln.cli.seldom_used import SELDOM_USED

COMMANDS = {
    "serve": "run the API, the web UI and workers",
    "worker": "run workers alone, for more machines",
    "compile": "compile a model, here or on a server",
    "check": "report the diagnostics of models",
    "opt": "run named passes on IR text and print it",
    "run": "run or time a compiled library",
}
_PACKAGES = dict.fromkeys(("serve", "worker"), "onnxkiln_service.cli")
_COMPILING = ("compile", "check")
_EPILOG = (
    "exit status: 0 fine, 1 the model has errors, 2 wrong usage, "
    "3 a fault of ours or of the connection"
)
_SIGPIPE = 13  # which Windows does not name
_LIMITS_MET = {
    errno.EMFILE: "the limit on open files is reached; raise it with `ulimit -n`",
    errno.ENFILE: "the system's limit on open files is reached",
    errno.ENOMEM: "the memory is used up, or its limit is reached (`ulimit -v`, or a container's)",
    errno.ENOSPC: "the disk is full: that of the output, TMPDIR or ONNXKILN_CACHE_DIR",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "the limit on a file's size is reached; raise it with `ulimit -f`",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot carry every name
        sys.stdout.reconfigure(errors="backslashreplace")
    is_whole_process = argv is None and bool(arguments) and arguments[0] in _COMPILING
    if is_whole_process:
        postpone(SELDOM_USED)
    try:
        args = build_parser(arguments[0] if arguments else None).parse_args(arguments)
        status = int(args.run(args))
        sys.stdout.flush()
        if is_whole_process:
            sys.stderr.flush()
            os._exit(status)  # taking the compiler apart would add a twentieth of a second
        return status
    except CommandError as error:
        return _fail(str(error), error.status)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would flush again at exit and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + _SIGPIPE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        if error.errno in _LIMITS_MET:
            message += f"; {_LIMITS_MET[error.errno]}"
        elif error.errno is None:
            message += _memory_limit()
        return _fail(message, Exit.USAGE if error.errno in BAD_PATH else Exit.FAULT)
    except MemoryError:
        return _fail(f"out of memory; {_LIMITS_MET[errno.ENOMEM]}", Exit.FAULT)
    except Exception as error:
        print_traceback_if_wanted()
        return _fail(f"a fault in onnxkiln: {error!r}; {FAULT_ADVICE}{_memory_limit()}", Exit.FAULT)


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """A parser that lists every command, and knows the arguments of the chosen one."""
    parser = argparse.ArgumentParser(
        prog="onnxkiln",
        description="Compiles ONNX models to fast, self-contained shared libraries.",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action="version", version=f"onnxkiln {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        # With abbreviations, a new flag could break a script that works today.
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EPILOG, allow_abbrev=False
        )
        if name == chosen:
            if name in _PACKAGES and platform.system() != "Linux":
                raise CommandError(f"`{name}` needs Linux; the Dockerfile builds an image")
            if name in _COMPILING:
                tune_for_compiling()
            module = importlib.import_module(f"{_PACKAGES.get(name, __name__)}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _memory_limit() -> str:
    """A library that cannot be mapped fails to load, and does not say why."""
    if platform.system() != "Linux":
        return ""
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return ""
    return f" (the cause may be that `ulimit -v` limits memory to {limit >> 20:,} MiB)"


def _fail(message: str, status: Exit) -> int:
    from onnxkiln.cli.progress import tell

    tell(f"onnxkiln: error: {message}")
    return int(status)
