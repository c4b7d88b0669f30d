#include "session.hpp"

#include <onnxruntime_cxx_api.h>

namespace vit_deploy {
namespace {

Ort::SessionOptions session_options(const SessionSettings& settings) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(settings.threads);
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);  // errors are thrown anyway
  // Idle workers would otherwise spin on, and take the cores from decoding or another model.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  // Run a GPU graph's Q/DQ as written: the CPU kernels that it would fuse into can saturate.
  options.AddConfigEntry("session.disable_quant_qdq", "1");
  if (!settings.keep_memory) options.DisableCpuMemArena().DisableMemPattern();
  if (!settings.tensorrt.empty()) {
    Ort::TensorRTProviderOptions provider;
    provider.Update({settings.tensorrt.begin(), settings.tensorrt.end()});
    options.AppendExecutionProvider_TensorRT_V2(*provider);
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);  // TensorRT gets the graph that was gated
  }
  return options;
}

}  // namespace

struct Session::Loaded {
  // A handle to the process's one environment, which must outlive the session.
  Ort::Env environment{ORT_LOGGING_LEVEL_ERROR, "vit-deploy"};
  Ort::Session session;
  std::string input, output;
  ONNXTensorElementDataType input_type;

  Loaded(const std::filesystem::path& graph, const SessionSettings& settings)
      : session(environment, graph.c_str(), session_options(settings)),
        input(session.GetInputNames().at(0)),
        output(session.GetOutputNames().at(0)),
        input_type(session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetElementType()) {}
};

void load_tensorrt_provider() try {
  const Ort::Env environment{ORT_LOGGING_LEVEL_ERROR, "vit-deploy"};
  session_options({1, true, {{"device_id", "0"}}});
} catch (const Ort::Exception& error) {
  throw UnavailableError("ONNX Runtime " + onnxruntime_version() + " has no TensorRT provider (" +
                         error.what() +
                         "). Link to its GPU build and install TensorRT, or use the CPU.");
}

std::string onnxruntime_version() { return Ort::GetVersionString(); }

Session::Session(const std::filesystem::path& graph, const SessionSettings& settings) try
    : loaded_(std::make_unique<Loaded>(graph, settings)) {
} catch (const Ort::Exception& error) {
  throw DeviceError("ONNX Runtime " + onnxruntime_version() + " cannot load " + graph.string() +
                    " (" + error.what() + "). Upgrade it, or choose another variant.");
}

Session::~Session() = default;

Bytes Session::run(const std::uint8_t* input, const std::vector<std::int64_t>& shape,
                   std::size_t bytes) const {
  try {
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    const auto tensor = Ort::Value::CreateTensor(memory, const_cast<std::uint8_t*>(input), bytes,
                                                 shape.data(), shape.size(), loaded_->input_type);
    const char *input_name = loaded_->input.c_str(), *output_name = loaded_->output.c_str();
    const auto outputs =
        loaded_->session.Run(Ort::RunOptions{nullptr}, &input_name, &tensor, 1, &output_name, 1);
    const auto* start = static_cast<const std::uint8_t*>(outputs[0].GetTensorRawData());
    return {start, start + outputs[0].GetTensorSizeInBytes()};
  } catch (const Ort::Exception& error) {
    throw DeviceError(std::string("ONNX Runtime failed: ") + error.what());
  }
}

}  // namespace vit_deploy
