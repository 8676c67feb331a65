"""The model as a detector from frames to boxes, and what runs it: PyTorch, an engine, or ONNX Runtime."""

from pathlib import Path

from torch import Tensor, nn

from torch2trtkit.modules import Detections, PaddedDetector, Preprocess

from ..common.frames import Runner
from .model import Trained


class Detector(nn.Module):
	"""torchvision's model behind a letterbox, which is 800 x 1216 for the stock one. This is what is exported."""

	def __init__(self, trained: Trained) -> None:
		super().__init__()
		self.preprocess = Preprocess((trained.size, trained.size * 38 // 25 // 32 * 32), bgr=True)
		self.model = PaddedDetector(trained.model)
		self.eval()

	def forward(self, frames: Tensor) -> Detections:
		"""Returns the padded detections of uint8 BGR frames, [B, H, W, 3], with boxes in their pixels."""
		found = self.model(self.preprocess(frames))
		classes = (found["labels"] - 1).clamp(min=0).int()  # label 0 is the background
		return Detections(found["count"], self.preprocess.to_frame(found["boxes"], frames), found["scores"], classes)


def choose_runner(trained: Trained, engine: Path | None = None, onnx: Path | None = None) -> Runner:
	"""Returns the detector on an engine, on ONNX Runtime, or else in PyTorch."""
	spare = trained.model.roi_heads.box_predictor.cls_score.out_features - 1 - len(trained.names)
	return Runner(Detector(trained), trained.names, engine, onnx, spare)
