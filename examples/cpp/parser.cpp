// The box parser for nvinfer.txt. Never run in DeepStream.
#include <nvdsinfer_custom_impl.h>

#include <cstdlib>
#include <iostream>

#include "outputs.h"

extern "C" bool parse_boxes(const std::vector<NvDsInferLayerInfo>& layers, const NvDsInferNetworkInfo&,
	const NvDsInferParseDetectionParams&, std::vector<NvDsInferObjectDetectionInfo>& objects) try {
	Outputs outputs;
	for (const auto& layer : layers) {
		auto copy = [&](auto& tensors, auto* values) {
			tensors[layer.layerName].assign(values, values + layer.inferDims.numElements);
		};
		if (layer.dataType == FLOAT) copy(outputs.floats, static_cast<float*>(layer.buffer));
		if (layer.dataType == INT32) copy(outputs.integers, static_cast<int32_t*>(layer.buffer));
	}
	for (auto [category, score, left, top, right, bottom] : outputs.detections()) {
		auto& object = objects.emplace_back();
		object.classId = category;
		object.detectionConfidence = score;
		object.left = left;
		object.top = top;
		object.width = right - left;
		object.height = bottom - top;
	}
	return true;
} catch (const std::exception& error) {
	std::cerr << "error: " << error.what() << '\n';
	std::abort();  // nvinfer would go on after `false`
}
