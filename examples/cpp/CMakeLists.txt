cmake_minimum_required(VERSION 3.18)
project(detect CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(CUDAToolkit REQUIRED)
find_path(TENSORRT_INCLUDE NvInfer.h REQUIRED)
find_library(NVINFER nvinfer REQUIRED)
find_library(NVINFER_PLUGIN nvinfer_plugin REQUIRED)
include_directories(SYSTEM ${TENSORRT_INCLUDE} ${CUDAToolkit_INCLUDE_DIRS})

add_executable(detect detect.cpp)
target_link_libraries(detect ${NVINFER} ${NVINFER_PLUGIN} CUDA::cudart_static)

find_path(DEEPSTREAM_INCLUDE nvdsinfer_custom_impl.h /opt/nvidia/deepstream/deepstream/sources/includes)
if(DEEPSTREAM_INCLUDE)
	add_library(parser MODULE parser.cpp)
	target_include_directories(parser SYSTEM PRIVATE ${DEEPSTREAM_INCLUDE})
endif()
