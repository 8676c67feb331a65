"""A plugin's creator that writes down what the parser gives it. TensorRT-RTX cannot take a Python plugin further."""

import json
import os
from pathlib import Path

import numpy as np
import tensorrt_rtx as trt


class Creator(trt.IPluginCreatorV3One):
	def __init__(self):
		super().__init__()
		self.name = "Scale"
		self.plugin_version = "1"
		self.plugin_namespace = ""
		factor = trt.PluginField("factor", np.zeros(0, np.float32), trt.PluginFieldType.FLOAT32)
		self.field_names = trt.PluginFieldCollection([factor])

	def create_plugin(self, name, fields, phase):
		Path(os.environ["PLUGIN_FIELDS"]).write_text(json.dumps({field.name: field.data.tolist() for field in fields}))


creator = Creator()
trt.get_plugin_registry().register_creator(creator, "")
