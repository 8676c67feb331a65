"""The commands and their flags."""

import argparse
from collections.abc import Callable, Sequence

from .. import __version__
from . import commands, flags, picture_flags, trtexec
from .flags import path
from .outcome import Outcome
from .shapes import shapes

_WRITTEN = "0 if the files were written, 1 if the results did not match, 2 if it was refused"


def parse(argv: Sequence[str] | None) -> argparse.Namespace | None:
	"""Parses the command line. If it names no command, prints the help and returns None."""
	parser = argparse.ArgumentParser(prog="torch2trtkit", description="PyTorch models as verified TensorRT engines.")
	parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
	subparsers = parser.add_subparsers(dest="command")

	def command(run: Callable[[argparse.Namespace], Outcome], does: str, statuses: str) -> argparse.ArgumentParser:
		own = subparsers.add_parser(run.__name__, help=does, epilog=f"Exit status: {statuses}.")
		own.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
		own.set_defaults(run=run)
		return own

	_export(command(commands.export, "export a PyTorch model to an engine or an ONNX file", _WRITTEN))
	clear = "0 if there is no obstacle, 1 if there is one, 2 if it could not look"
	_export(command(commands.explain, "list all that would stop an export; builds nothing", clear), writes=False)
	trtexec.add_flags(command(commands.build, "build any ONNX file; takes trtexec's flags", _WRITTEN))
	matches = "0 if the engine matches, 1 if it does not, 2 if it could not be checked"
	_verify(command(commands.verify, "run an engine's stored test vectors on a GPU", matches))
	within = "0 if every sample matches, 1 if one misses, and else 2 if one could not be compared"
	_validate(command(commands.validate, "compare an export with its model on a whole data set", within))
	readable = "0 if the file could be read, whether or not it loads here, and 2 if not"
	_inspect(command(commands.inspect, "show a file's tensors, profiles and origin, and whether it loads", readable))
	measured = "0 if the engine was measured, 2 if it was not"
	_bench(command(commands.bench, "measure an engine's latency, throughput, memory and slowest layers", measured))
	written = "0 if it was written, 2 if it was not, and then no file was changed"
	_resave(command(commands.resave, "rewrite a checkpoint for an old or a new torch", written))
	_triton(command(commands.triton, "put an export into a Triton model repository", written))
	sound = "0 if all fits together, 1 if there is a problem, 2 if it could not look"
	flags.python(command(commands.doctor, "check the driver, the GPU, TensorRT, torch and ONNX Runtime", sound))

	arguments, unknown = parser.parse_known_args(argv)
	if arguments.command == "build":
		arguments.others = unknown
	elif unknown:
		subparsers.choices.get(arguments.command, parser).error(f"unrecognized arguments: {' '.join(unknown)}")
	if arguments.command is None:
		parser.print_help()
	return arguments if arguments.command else None


def _model(parser: argparse.ArgumentParser) -> None:
	add = parser.add_argument
	add(
		"factory",
		help="package.module:name or file.py:name, which returns the model or (model, example inputs); "
		"or a .pt2 or TorchScript file",
	)
	add("--arg", action="append", default=[], metavar="NAME=VALUE", help="for the factory; may be repeated")
	add("--checkpoint", type=path, help="weights from torch.save, or a safetensors file")
	add("--checkpoint-key", metavar="KEY", help="their entry and prefix, such as state_dict.student")
	add(
		"--trusted",
		action="store_true",
		help="load a saved model, or any Python object in the checkpoint; can run any code",
	)


def _export(parser: argparse.ArgumentParser, writes: bool = True) -> None:
	add = parser.add_argument
	_model(parser)
	if writes:
		add("output", type=path, help="the engine; a name that ends in .onnx stops at the ONNX file")
	flags.shapes(parser)
	add("--dtypes", default="", metavar="NAME:TYPE,...", help="such as ids:int64; default: float32")
	add("--multiple-of", type=int, default=1, metavar="N", help="the stride of each dynamic axis but the first")
	for kind in ("input", "output"):
		add(f"--{kind}-names", type=flags.names, metavar="NAME,...", help=f"for the engine's {kind}s, in their order")
	add("--opset", type=int, help="default: the one that suits the target")
	flags.building(parser)


def _verify(parser: argparse.ArgumentParser) -> None:
	parser.add_argument("engine", type=path, help="from export or build")
	parser.add_argument("--tolerance", type=float, help="replaces the tolerance chosen at export")
	flags.running(parser)


def _validate(parser: argparse.ArgumentParser) -> None:
	add = parser.add_argument
	add("export", type=path, help="an engine, or an export's ONNX file")
	_model(parser)
	add("--samples", type=path, nargs="+", action="extend", required=True, help=".npz, .npy, pictures or folders")
	add("--tolerance", type=float, help="replaces the tolerance chosen at export")
	add("--quiet", action="store_true", help="show no progress")
	picture_flags.add(parser)
	flags.running(parser)


def _inspect(parser: argparse.ArgumentParser) -> None:
	parser.add_argument("file", type=path, help="an engine or an ONNX file, from anywhere")
	flags.running(parser)


def _bench(parser: argparse.ArgumentParser) -> None:
	add = parser.add_argument
	add("engine", type=path, help="from export_engine, trtexec or any other builder")
	add("--shapes", type=shapes, default={}, help="such as x:8x3x224x224; default: the profile's opt")
	add("--seconds", type=float, default=3, help="how long latency is measured; default: %(default)s")
	add("--layers", type=int, default=10, help="how many the table lists; default: %(default)s")
	flags.running(parser)


def _resave(parser: argparse.ArgumentParser) -> None:
	add = parser.add_argument
	add("source", help="a file from torch.save, or a safetensors file")
	add("destination", help="may be the source")
	add("--zip", action="store_true", help="write the format of torch 1.6 and later, not the legacy one")
	add("--key", help="write only the weights under this entry and prefix, such as state_dict.model")
	add("--strip-prefixes", action="store_true", help="take `module.` and `_orig_mod.` out of the keys")
	add("--trusted", action="store_true", help="allow any Python object, which can run any code")


def _triton(parser: argparse.ArgumentParser) -> None:
	add = parser.add_argument
	add("export", type=path, help="an engine from export or build, or the ONNX file of an export that has none")
	add("repository", type=path, help="the folder that Triton gets as --model-repository")
	add("--name", help="default: that of the file, less its suffix")
	add("--version", type=int, default=1, help="default: %(default)s")
	add("--max-queue-delay", type=int, default=100, metavar="MICROSECONDS", help="default: %(default)s")
