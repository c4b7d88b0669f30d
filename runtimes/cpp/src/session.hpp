// One graph in ONNX Runtime.
#pragma once

#include <map>

#include "network.hpp"

namespace vit_deploy {

struct SessionSettings {
  int threads;
  /// Off for inputs of any size, or one huge photo would hold its memory for ever.
  bool keep_memory = true;
  /// The options of the TensorRT provider. Without any, the graph runs on the CPU.
  std::map<std::string, std::string> tensorrt = {};
};

/// Throws UnavailableError if this ONNX Runtime has none, or it cannot find TensorRT.
void load_tensorrt_provider();
std::string onnxruntime_version();

class Session : public Network {
 public:
  Session(const std::filesystem::path& graph, const SessionSettings& settings);
  ~Session() override;

  Bytes run(const std::uint8_t* input, const std::vector<std::int64_t>& shape,
            std::size_t bytes) const override;

 private:
  struct Loaded;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace vit_deploy
