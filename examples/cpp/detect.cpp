// Prints what the YOLOv4-tiny example's engine finds in a picture. Needs TensorRT 8.5 or later.
#include <NvInferPlugin.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>

#include "outputs.h"

using namespace nvinfer1;
using std::string;

struct Logger : ILogger {
	void log(Severity severity, const char* message) noexcept override {
		if (severity <= Severity::kWARNING) std::cerr << "TensorRT: " << message << '\n';
	}
} logger;

struct Frame {
	int width = 0, height = 0;
	string bgr;
};

void check(cudaError_t status) { require(status == cudaSuccess, string("CUDA: ") + cudaGetErrorString(status)); }

string read_file(const string& path) {
	std::ostringstream bytes;
	require(bool(bytes << std::ifstream(path, std::ios::binary).rdbuf()), "cannot read " + path + ", or it is empty.");
	return bytes.str();
}

Frame read_ppm(const string& path) {
	std::istringstream file(read_file(path));
	Frame frame;
	string magic, comment;
	int white = 0;
	file >> magic;
	for (int* number : {&frame.width, &frame.height, &white}) {
		while ((file >> std::ws).peek() == '#') std::getline(file, comment);
		file >> *number;
	}
	require(file.ignore() && magic == "P6" && white == 255, path + " is not a binary PPM of 8 bits. Convert it.");
	frame.bgr = file.str().substr(file.tellg());
	require(frame.bgr.size() == 3ull * frame.width * frame.height, path + " is not as long as its header says.");
	for (size_t i = 0; i + 2 < frame.bgr.size(); i += 3) std::swap(frame.bgr[i], frame.bgr[i + 2]);
	return frame;
}

// Loads an engine and runs it once. For a video, keep the context and the buffers.
Outputs run(const string& path, const Frame& frame) {
	const string plan = read_file(path);
	cudaStream_t stream;
	check(cudaStreamCreate(&stream));
	require(initLibNvInferPlugins(&logger, ""), "cannot load TensorRT's plugins.");  // for EfficientNMS_TRT
	std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
	require(bool(runtime), "cannot start TensorRT.");
	std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
	require(bool(engine), path + " is not an engine for this TensorRT and GPU. Export it here.");
	std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
	require(bool(context), "cannot make a context for " + path + ".");

	const char* input = "frames";
	require(engine->getTensorDataType(input) == DataType::kUINT8, path + " does not take uint8 frames.");
	if (!context->setInputShape(input, Dims4(1, frame.height, frame.width, 3))) {
		auto size = [&](OptProfileSelector end) {
			Dims shape = engine->getProfileShape(input, 0, end);
			return std::to_string(shape.d[2]) + " x " + std::to_string(shape.d[1]);
		};
		const string range = size(OptProfileSelector::kMIN) + " to " + size(OptProfileSelector::kMAX);
		throw std::runtime_error("the engine takes " + range + ". Resize the picture.");
	}

	// Every output needs memory, even those that only the export reads.
	Outputs outputs;
	std::map<string, std::shared_ptr<void>> buffers;
	for (int i = 0; i < engine->getNbIOTensors(); ++i) {
		const char* name = engine->getIOTensorName(i);
		const Dims shape = context->getTensorShape(name);
		const DataType type = engine->getTensorDataType(name);
		size_t elements = 1;
		for (int axis = 0; axis < shape.nbDims; ++axis) elements *= shape.d[axis];
		void* address;
		check(cudaMalloc(&address, elements * (type == DataType::kUINT8 ? 1 : sizeof(int64_t))));  // fits all
		buffers[name].reset(address, cudaFree);
		require(context->setTensorAddress(name, address), string("cannot bind ") + name);
		if (type == DataType::kFLOAT) outputs.floats[name].resize(elements);
		if (type == DataType::kINT32) outputs.integers[name].resize(elements);
	}

	check(cudaMemcpyAsync(buffers[input].get(), frame.bgr.data(), frame.bgr.size(), cudaMemcpyHostToDevice, stream));
	require(context->enqueueV3(stream), "cannot run " + path + ".");
	auto download = [&](auto& tensors) {
		for (auto& [name, host] : tensors)
			check(cudaMemcpyAsync(host.data(), buffers[name].get(), 4 * host.size(), cudaMemcpyDeviceToHost, stream));
	};
	download(outputs.floats);
	download(outputs.integers);
	check(cudaStreamSynchronize(stream));
	check(cudaStreamDestroy(stream));
	return outputs;
}

int main(int argc, char** argv) try {
	require(argc == 3, "usage: detect ENGINE PICTURE.ppm");
	const Frame frame = read_ppm(argv[2]);
	Outputs outputs = run(argv[1], frame);
	if (outputs.count() < 0) {
		std::cerr << "NMS hit a limit, so the exact engine is needed.\n";
		outputs = run(argv[1] + string(".exact"), frame);
	}
	for (auto [category, score, left, top, right, bottom] : outputs.detections())
		std::printf("class %d score %.3f box %.1f %.1f %.1f %.1f\n", category, score, left, top, right, bottom);
} catch (const std::exception& error) {
	std::cerr << "error: " << error.what() << '\n';
	return 1;
}
