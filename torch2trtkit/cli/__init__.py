"""The `torch2trtkit` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import ExportError, VerificationError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="torch2trtkit", description="PyTorch models as verified TensorRT engines.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    verify = parser.add_subparsers(dest="command").add_parser(
        "verify",
        help="run an engine's stored test vectors on this machine's GPU",
        epilog="Exit status: 0 if the engine matches, 1 if it does not, 2 if it could not be checked.",
    )
    verify.add_argument("engine", help="a file written by export_engine")
    verify.add_argument("--tolerance", type=float, help="replaces the tolerance chosen at export")
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        return 0

    from ..verify.engine import verify_engine

    try:
        print(verify_engine(arguments.engine, tolerance=arguments.tolerance))
    except ExportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, VerificationError) else 2
    except KeyboardInterrupt:
        return 130
    return 0
