"""Installs torch2trtkit with only what a loaded export needs: `pip install ./runtime-only`."""

import configparser
import runpy

from setuptools import find_packages, setup

FULL = configparser.ConfigParser()
FULL.read("../setup.cfg")
EXTRAS = FULL["options.extras_require"]

setup(
	name="torch2trtkit",
	version=runpy.run_path("../torch2trtkit/__init__.py")["__version__"],
	packages=find_packages("..", include=["torch2trtkit*"]),
	package_dir={"torch2trtkit": "../torch2trtkit"},
	python_requires=">=3.10",
	install_requires=["filelock>=3.12", "numpy>=1.26", "onnx-ir>=1.0", "onnxruntime>=1.23", "pydantic>=2.7"],
	extras_require={name: needs for name, needs in EXTRAS.items() if name.startswith(("tensorrt", "rtx"))},
	entry_points={"console_scripts": ["torch2trtkit = torch2trtkit.cli:main"]},
)
