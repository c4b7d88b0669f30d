#include "tensorrt.hpp"

#include <dlfcn.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "session.hpp"

namespace vit_deploy {
namespace {

constexpr int kFirstWithFp8 = 89;
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;  // of CUdevice_attribute

// Looked up at run time, so that the library builds and runs without CUDA.
template <typename Function>
Function* find_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY);
  void* function = handle ? dlsym(handle, name) : nullptr;
  if (!function) {
    throw UnavailableError(std::string(dlerror()) +
                           ". Install NVIDIA's driver and TensorRT, or use the CPU.");
  }
  return reinterpret_cast<Function*>(function);
}

int architecture() {
  const auto start = find_function<int(unsigned)>("libcuda.so.1", "cuInit");
  const auto get = find_function<int(int*, int)>("libcuda.so.1", "cuDeviceGet");
  const auto ask = find_function<int(int*, int, int)>("libcuda.so.1", "cuDeviceGetAttribute");
  int device = 0, major = 0, minor = 0;
  if (start(0) || get(&device, 0) || ask(&major, kCapabilityMajor, device) ||
      ask(&minor, kCapabilityMinor, device)) {
    throw UnavailableError("CUDA finds no GPU. Check nvidia-smi, or use the CPU.");
  }
  return 10 * major + minor;
}

std::string shape_of(const InputLayout& input, int batch) {
  std::string text = input.name + ":" + std::to_string(batch);
  for (const auto side : input.shape) text += "x" + std::to_string(side);
  return text;
}

}  // namespace

Gpu find_gpu() {
  load_tensorrt_provider();
  utsname system{};
  uname(&system);
  // The provider links to TensorRT, so this finds the very version that it will use.
  const auto version =
      find_function<int()>("libonnxruntime_providers_tensorrt.so", "getInferLibVersion");
  return {architecture(), version(), onnxruntime_version(),
          std::string(system.sysname) + "-" + system.machine};
}

Variant gpu_variant(const Bundle& bundle, const std::string& name, const Gpu& gpu) {
  const auto choices = name.empty() ? bundle.variants(Device::cuda)
                                    : std::vector{bundle.variant(name, Device::cuda)};
  for (const Variant& variant : choices) {
    if (gpu.architecture >= kFirstWithFp8 || variant.name.find("fp8") == std::string::npos) {
      return variant;
    }
  }
  throw UnavailableError(choices.front().name + " needs sm89 or newer, and this GPU is sm" +
                         std::to_string(gpu.architecture) + ". Use gpu-int8 or gpu-fp16.");
}

std::map<std::string, std::string> tensorrt_options(const Bundle& bundle, const Variant& variant,
                                                    const Gpu& gpu) {
  const Manifest& manifest = bundle.manifest();
  // No precision flag is set, so that the provider follows the graph's types.
  std::map<std::string, std::string> options{
      {"trt_profile_min_shapes", shape_of(manifest.input, 1)},
      {"trt_profile_opt_shapes", shape_of(manifest.input, manifest.max_batch)},
      {"trt_profile_max_shapes", shape_of(manifest.input, manifest.max_batch)}};

  // The provider's own key misses the weights and the TensorRT version, so the folder has them.
  std::string key = variant.name;
  for (const auto& file : variant.graph_files) key += "." + manifest.hashes.at(file).substr(0, 16);
  key += ".onnxruntime-" + gpu.onnxruntime_version + ".tensorrt-" +
         std::to_string(gpu.tensorrt_version) + ".sm" + std::to_string(gpu.architecture) + "." +
         gpu.platform + ".batch" + std::to_string(manifest.max_batch);
  const auto cache = bundle.folder() / "engines" / key;
  std::error_code read_only;  // such a bundle is built again on every load
  std::filesystem::create_directories(cache, read_only);
  if (access(cache.c_str(), W_OK) == 0 ||
      (!std::filesystem::is_empty(cache, read_only) && !read_only)) {
    options["trt_engine_cache_enable"] = "1";
    options["trt_engine_cache_path"] = cache.string();
  }
  return options;
}

}  // namespace vit_deploy
