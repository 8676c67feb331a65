"""Prints each name that `backend/` uses and TensorRT's bindings lack, and each call that fits no signature."""

import ast
import re
import sys
from pathlib import Path

import tensorrt_bindings as trt

VARIABLES = """
	builder:Builder config:IBuilderConfig context:IExecutionContext engine:ICudaEngine layer:ILayer
	network:INetworkDefinition parser:OnnxParser profile:IOptimizationProfile reader:OnnxParserRefitter
	refitter:Refitter runtime:Runtime tensor:ITensor
"""
HOLDERS = {"trt": trt} | {name: getattr(trt, kind, None) for name, kind in re.findall(r"(\w+):(\w+)", VARIABLES)}


def fits(function, count):
	function = function.__init__ if isinstance(function, type) else function
	for signature in re.findall(r"(?m)^(?:\d+\. )?\w+\((.*)\) ->", function.__doc__):
		named = len(re.findall(r"\b(?!self)\w+: ", signature))
		if named - signature.count(" = ") <= count <= named:
			return True
	return False


for path in Path(sys.argv[1]).glob("*.py"):
	nodes = list(ast.walk(ast.parse(path.read_text())))
	counts = {n.func: len(n.args) for n in nodes if isinstance(n, ast.Call) and "*" not in ast.unparse(n)}
	for node in (node for node in nodes if isinstance(node, ast.Attribute)):
		*_, owner = re.split(r"\W_?", f".{ast.unparse(node.value)}")
		holder = HOLDERS.get(owner) or (ast.unparse(node.value).endswith(f"trt.{owner}") and getattr(trt, owner, None))
		if holder and not hasattr(holder, node.attr):
			print(node.attr)
		elif holder and node in counts and not fits(getattr(holder, node.attr), counts[node]):
			print(f"{node.attr}()")
