"""The backend against the real bindings of TensorRT 8.6, 10 and 11."""

import os
import re
import sys
from subprocess import check_output

import pytest
from helpers import ROOT

HOME = ROOT / "build" / "tensorrt"
pytestmark = pytest.mark.skipif(not HOME.exists(), reason="needs `make test-releases`")
OTHER_OBJECTS = """bind enqueue get get_shape gpu library num_inputs num_outputs package profile_with reshape rtx
	values version"""
RTX = """ComputeCapability CudaGraphStrategy EngineValidity cuda_graph_strategy engine_header_size get_engine_validity
	num_compute_capabilities set_compute_capability set_execution_context_allocation_strategy"""
LACKING = {  # used only on other releases
	"8.6.1": """ExecutionContextAllocationStrategy IProgressMonitor OnnxParserRefitter create_execution_context()
		create_runtime_config device_memory_size_v2 progress_monitor set_device_memory""",
	"10.3.0": "create_runtime_config",
	"11.4.0.106": """CUDNN FP16 IAlgorithmSelector INT8 OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS
		algorithm_selector create_execution_context_without_device_memory device_memory_size precision
		set_output_type""",
}


@pytest.mark.parametrize("release", LACKING)
def test_names_and_signatures(release, tmp_path):
	"""They are imported over libraries of empty functions, none of which is called."""
	text = check_output(["readelf", "-dsW", HOME / release / "tensorrt_bindings/tensorrt.so"], text=True)
	code = "".join(f"void {name}() {{}}" for name in set(re.findall(r"(?m)GLOBAL .* UND (?!_?Py)(\w+)$", text)))
	for library in re.findall(r"\[(libnv.*)\]", text):
		check_output(["cc", "-shared", "-xc", "-", "-o", tmp_path / library], input=code.encode())
	paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(HOME / release)}
	command = [sys.executable, ROOT / "tests/backend/binding_names.py", ROOT / "torch2trtkit/backend"]
	lacking = check_output(command, env=os.environ | paths, text=True)
	assert set(lacking.split()) - set(OTHER_OBJECTS.split()) == set(f"{RTX} {LACKING[release]}".split())
