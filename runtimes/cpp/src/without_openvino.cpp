#include "openvino.hpp"

namespace vit_deploy {

bool openvino_is_faster() { return false; }

std::unique_ptr<Network> open_in_openvino(const std::filesystem::path&, int, bool) {
  throw UnavailableError(
      "This library was built without OpenVINO. Build it with OPENVINO_ROOT, or choose the backend "
      "onnxruntime.");
}

}  // namespace vit_deploy
