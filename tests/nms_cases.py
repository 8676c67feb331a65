"""Inputs for NMS, and torchvision's answer."""

import torch
from torchvision.ops import batched_nms


def scene(seed, batch=2, boxes=40, classes=3, per_class=False, extent=60):
	"""Corners on a grid, so that overlaps are exact and some equal the threshold. No two scores are equal."""
	generator = torch.Generator().manual_seed(seed)
	shape = (batch, boxes, classes, 2) if per_class else (batch, boxes, 2)
	low = torch.randint(extent, shape, generator=generator) // 4 * 4
	high = low + torch.randint(1, 9, shape, generator=generator) * 4
	scores = torch.randperm(batch * boxes * classes, generator=generator) / max(batch * boxes * classes, 1)
	return torch.cat([low, high], -1).float(), scores.view(batch, boxes, classes)


def turned(boxes):
	"""The same rectangles, three in four of them given by another pair of opposite corners."""
	orders = torch.tensor([[0, 1, 2, 3], [2, 1, 0, 3], [0, 3, 2, 1], [2, 3, 0, 1]])
	rows = boxes.view(-1, 4)
	return rows.gather(1, orders[torch.arange(len(rows)) % 4]).view_as(boxes)


def chain(length):
	"""Each box overlaps only its neighbours, and is better than the next. Greedy NMS keeps every second one."""
	left = torch.arange(length) * 2.0
	boxes = torch.stack([left, left * 0, left + 10, left * 0 + 10], 1)
	return boxes[None], torch.linspace(0.9, 0.5, length)[None, :, None]


def apart(count):
	"""A heap of one box that outscores a last, separate one."""
	boxes = torch.tensor([[0.0, 0, 10, 10]] * (count - 1) + [[50.0, 50, 60, 60]])
	return boxes[None], torch.linspace(0.9, 0.5, count)[None, :, None]


def reference(nms, boxes, scores):
	"""For each image the boxes, scores, classes and indices that batched_nms keeps."""
	for image_boxes, table in zip(boxes, scores):
		index, label = torch.where(table > nms.score_threshold)
		box = image_boxes[index, label] if boxes.ndim == 4 else image_boxes[index]
		kept = batched_nms(box, table[index, label], label * (not nms.class_agnostic), nms.iou_threshold)
		yield [values[kept[: nms.max_detections]] for values in (box, table[index, label], label.int(), index)]


def assert_is_torchvisions(result, nms, boxes, scores):
	assert result[0].shape == (len(boxes), 1) and result[0].dtype == torch.int32
	for image, expected in enumerate(reference(nms, boxes, scores)):
		count = int(result[0][image])
		assert count == len(expected[0])
		for padded, values in zip(result[1:], expected):
			assert len(padded[image]) == nms.max_detections and not padded[image, count:].any()
			torch.testing.assert_close(padded[image, :count], values, rtol=0, atol=0)
