// One graph in OpenVINO, if the library was built with it.
#pragma once

#include "network.hpp"

namespace vit_deploy {

/// Than ONNX Runtime, on 8-bit graphs.
bool openvino_is_faster();

/// `bf16` lets the float operators use it, where the processor has it.
std::unique_ptr<Network> open_in_openvino(const std::filesystem::path& graph, int threads,
                                          bool bf16);

}  // namespace vit_deploy
