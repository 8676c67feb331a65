"""A stand-in for the GPU, to test what an export decides from an engine's results and times."""

import shutil

import onnx_ir as ir

from torch2trtkit.backend import client
from torch2trtkit.backend.library import CLASSIC, Environment
from torch2trtkit.simulate.session import Session


class StandIn:
	"""Its engines are copies of the ONNX file, run with rounding. `fault` and `ms` are functions of their graphs."""

	def __init__(self, monkeypatch, *, version="10.3.0", capability="8.6", fault=lambda graph: 0, ms=lambda graph: 1):
		self.builds = []
		self.timed = []
		self._fault = fault
		self._ms = ms
		monkeypatch.setattr(client, "probe", lambda *_: Environment(CLASSIC, version, "Linux", "Stand-in", capability))
		monkeypatch.setattr(client, "dla_cores", lambda *_: 2)
		for name in ("build", "refit", "run", "time", "race"):
			monkeypatch.setattr(client, name, getattr(self, name))

	def build(self, builder, job, options):
		self.builds.append(options)
		return self.refit(builder, None, job, options)

	def refit(self, builder, previous, job, options):
		shutil.copy(job["onnx"], job["engine"])
		return {"notes": [], "cannot_run": None}

	def run(self, engine, built, cases, options, carried=None):
		session = Session(engine, (), (), rounded=True)
		gain = 1 + self._fault(graph := graph_of(engine))
		runs = []
		state = {}
		for _, inputs in cases:
			feed = {value.name: (state | inputs)[value.name].astype(value.dtype.numpy()) for value in graph.inputs}
			runs.append({name: array * gain for name, array in session.run(feed).items()})
			state = {name: runs[-1][output] for output, name in (carried or {}).items()}
		return runs

	def race(self, engines, built, options):
		return [self._ms(graph_of(engine)) for engine in engines]

	def time(self, engine, built, inputs, capturable, options, **_):
		graph = graph_of(engine)
		self.timed.append(inputs)
		return {
			"shapes": {name: list(array.shape) for name, array in inputs[1].items()},
			"cuda_graph": capturable,
			"runs": 20,
			"latency_ms": {"median": self._ms(graph)},
			"runs_per_second": 1000 / self._ms(graph),
			"memory_bytes": {"total": 2**22, "scratch": 2**20},
			"layers": [{"name": node.name, "ms": number, "origin": ""} for number, node in enumerate(graph)],
		}


def graph_of(engine):
	return ir.load(engine, format="protobuf").graph


def input_types(graph, op_type):
	return [node.inputs[0].dtype for node in graph if node.op_type == op_type]
