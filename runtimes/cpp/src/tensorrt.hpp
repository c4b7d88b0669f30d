// What ONNX Runtime's TensorRT provider is asked for.
#pragma once

#include "bundle.hpp"

namespace vit_deploy {

/// Everything about this machine that an engine depends on.
struct Gpu {
  int architecture;
  int tensorrt_version;
  std::string onnxruntime_version;
  std::string platform;
};

/// Throws UnavailableError without the provider, TensorRT or a GPU.
Gpu find_gpu();

/// The variant of this name, or the fastest one that the GPU runs.
Variant gpu_variant(const Bundle& bundle, const std::string& name, const Gpu& gpu);

std::map<std::string, std::string> tensorrt_options(const Bundle& bundle, const Variant& variant,
                                                    const Gpu& gpu);

}  // namespace vit_deploy
