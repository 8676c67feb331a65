#pragma once
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

inline void require(bool holds, const std::string& problem) {
	if (!holds) throw std::runtime_error(problem);
}

struct Detection {
	int category;
	float score, left, top, right, bottom;
};

// The engine's outputs for one frame, by name. Those read here are 32 bits wide on every TensorRT.
struct Outputs {
	std::map<std::string, std::vector<float>> floats;
	std::map<std::string, std::vector<int32_t>> integers;

	// The number of detections, or -1 if NMS hit a limit.
	int count() { return at(integers, "count", 0); }

	// Returns the detections, best first, in the frame's pixels. Throws if they are invalid.
	std::vector<Detection> detections() {
		for (float wrapped : floats["int32.overflow"]) require(wrapped == 0, "integers overflowed. Use TensorRT 10.");
		require(count() >= 0, "NMS hit a limit. Use the engine whose name ends in .exact.");
		std::vector<Detection> found;
		for (int row = 0; row < count(); ++row) {
			auto box = [&](int side) { return at(floats, "boxes", 4 * row + side); };
			found.push_back({at(integers, "classes", row), at(floats, "scores", row), box(0), box(1), box(2), box(3)});
		}
		return found;
	}

	template <class T>
	static T at(std::map<std::string, std::vector<T>>& tensors, const std::string& name, size_t index) {
		require(index < tensors[name].size(), "the engine lacks the example's output " + name + ".");
		return tensors[name][index];
	}
};
