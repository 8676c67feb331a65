"""Converts models that were written elsewhere, by our route and by the plain one."""

import os
import tempfile

# The libraries read these as they are imported. They then download nothing, call nothing and leave no settings behind.
_SETTINGS = tempfile.TemporaryDirectory()
os.environ.update(HF_HUB_OFFLINE="1", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ["YOLO_CONFIG_DIR"] = _SETTINGS.name
