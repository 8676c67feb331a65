"""Stands in for `python -c CODE ...`, with a fault planted in the real TensorRT's builder."""

import importlib.util
import os
import signal
import sys
import time
from pathlib import Path

fault, marker, _, code, *arguments = sys.argv[1:]
trt = importlib.import_module(os.environ["FAULTY_PACKAGE"])
real = trt.Builder.build_serialized_network


def build(builder, network, config):
	Path(marker).write_text(str(os.getpid()))
	log = sys.modules["torch2trtkit.backend.library"].load(trt.__name__).logger.log
	if fault in ("crash", "killed"):
		log(trt.Logger.VERBOSE, "--- Timing Runner: {ForeignNode[node_relu...node_linear_1]}")
		os.kill(os.getpid(), signal.SIGSEGV if fault == "crash" else signal.SIGKILL)
	elif fault == "hang":
		time.sleep(600)
	elif fault == "bad_alloc":
		raise MemoryError
	elif fault == "gpu memory":
		log(trt.Logger.ERROR, "Error Code 2: OutOfMemory (no further information)")
	elif fault == "no tactic":
		log(trt.Logger.VERBOSE, "Skipping tactic 0x0 due to exception: the real cause")
		log(trt.Logger.ERROR, "Could not find any implementation for node {ForeignNode[node_relu...node_linear_1]}.")
	elif fault == "size from data":
		log(trt.Logger.ERROR, "node_relu requires foreign node optimizations incompatible with data-dependent shapes")
	elif fault == "inconsistent":
		log(trt.Logger.WARNING, "Profile kMAX values are not self-consistent.")
	elif fault == "chatter":
		os.write(1, b'{"result": null}\n')
		time.sleep(1)
	return real(builder, network, config) if fault in ("inconsistent", "chatter") else None


trt.Builder.build_serialized_network = build
sys.argv = ["-c", *arguments]
exec(code)
