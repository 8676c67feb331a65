"""The `torch2trtkit` command. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..errors import ExportError, VerificationError
from .shapes import shapes


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        return 0
    try:
        arguments.run(arguments)
    except ExportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, VerificationError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torch2trtkit", description="PyTorch models as verified TensorRT engines.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command")

    verify = commands.add_parser(
        "verify",
        help="run an engine's stored test vectors on this machine's GPU",
        epilog="Exit status: 0 if the engine matches, 1 if it does not, 2 if it could not be checked.",
    )
    verify.add_argument("engine", help="a file written by export_engine")
    verify.add_argument("--tolerance", type=float, help="replaces the tolerance chosen at export")
    verify.set_defaults(run=_verify)

    bench = commands.add_parser(
        "bench",
        help="measure an engine's latency, throughput, GPU memory and slowest layers",
        epilog="Exit status: 0 if the engine was measured, 2 if it was not.",
    )
    bench.add_argument("engine", type=Path, help="from export_engine, trtexec or any other builder")
    bench.add_argument("--shapes", type=shapes, default={}, help="such as x:8x3x224x224; default: the profile's opt")
    bench.add_argument("--seconds", type=float, default=3, help="how long latency is measured; default: %(default)s")
    bench.add_argument("--layers", type=int, default=10, help="how many the table lists; default: %(default)s")
    bench.add_argument("--json", action="store_true", help="print JSON, with every layer")
    bench.set_defaults(run=_bench)
    for command in (verify, bench):
        command.add_argument("--plugin", action="append", default=[], help="a plugin library to load; may be repeated")

    resave = commands.add_parser(
        "resave",
        help="rewrite a checkpoint for an old or a new torch",
        epilog="Exit status: 0 if the file was written, 2 if it was not, and then no file was changed.",
    )
    resave.add_argument("source", help="a file from torch.save, or a safetensors file")
    resave.add_argument("destination", help="may be the source")
    resave.add_argument(
        "--zip", action="store_true", help="write the format of torch 1.6 and later, not the legacy one"
    )
    resave.add_argument("--strip-prefixes", action="store_true", help="take `module.` and `_orig_mod.` out of the keys")
    resave.add_argument("--trusted", action="store_true", help="allow any Python object, which can run any code")
    resave.set_defaults(run=_resave)
    return parser


def _verify(arguments: argparse.Namespace) -> None:
    from ..backend.options import BuildOptions
    from ..verify.engine import verify_engine

    print(verify_engine(arguments.engine, tolerance=arguments.tolerance, build=BuildOptions(plugins=arguments.plugin)))


def _bench(arguments: argparse.Namespace) -> None:
    from ..backend.options import BuildOptions
    from ..bench import as_table, bench

    if not 0 < arguments.seconds <= 600 or arguments.layers < 0:
        raise ExportError("--seconds must be over 0 and at most 600, and --layers 0 or more.")
    result = bench(arguments.engine, arguments.shapes, arguments.seconds, BuildOptions(plugins=arguments.plugin))
    print(json.dumps(result, indent=1) if arguments.json else as_table(result, arguments.layers))


def _resave(arguments: argparse.Namespace) -> None:
    from ..checkpoint import resave_checkpoint

    options = {"legacy": not arguments.zip, "strip_prefixes": arguments.strip_prefixes, "trusted": arguments.trusted}
    for note in resave_checkpoint(arguments.source, arguments.destination, **options):
        print(f"note: {note}")
    print(f"wrote {arguments.destination} in the {'zip' if arguments.zip else 'legacy'} format")
