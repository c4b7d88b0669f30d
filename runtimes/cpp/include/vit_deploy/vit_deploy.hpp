// Run a vit-deploy bundle. docs/embedding.md is the manual.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <opencv2/core/mat.hpp>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace vit_deploy {

/// Base of every deliberate error. Each message names the cause and the remedy.
struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};
/// An option or input that cannot be used.
struct InputError : Error {
  using Error::Error;
};
/// An image that cannot be read.
struct ImageError : InputError {
  using InputError::InputError;
};
/// A folder that is no bundle, or a bundle that this release cannot open.
struct BundleError : Error {
  using Error::Error;
};
/// A bundle whose files differ from what the export wrote.
struct DamagedBundleError : BundleError {
  using BundleError::BundleError;
};
/// A library or device that this machine lacks.
struct UnavailableError : Error {
  using Error::Error;
};
/// A call to ONNX Runtime or OpenVINO that failed.
struct DeviceError : Error {
  using Error::Error;
};
/// A model whose answers are too far from those that the export recorded.
struct GateError : Error {
  using Error::Error;
};

enum class Device { cpu, cuda };

struct Options {
  /// Empty takes the fastest one that the device can run.
  std::string variant;
  Device device = Device::cpu;
  /// 0 takes the least of the physical cores, the CPU affinity and the container's quota.
  int threads = 0;
  /// "onnxruntime" or "openvino" on a CPU. Empty takes the fastest.
  std::string backend = {};
};

using Bytes = std::vector<std::uint8_t>;
/// A file, an encoded image, or an 8-bit grey, BGR or BGRA matrix, which may be a region.
using Image = std::variant<std::filesystem::path, Bytes, cv::Mat>;
/// One preprocessed image, laid out as the manifest's `input` says.
struct Input {
  Bytes bytes;
};
using Outputs = std::vector<float>;

struct Prediction {
  int index;
  std::string label;
  double score;
};

/// An embedding model fills `embedding`; any other fills `predictions`.
struct Answer {
  std::vector<Prediction> predictions;
  std::vector<float> embedding;
};

/// One file's answer, or the reason that it has none.
struct Row {
  std::filesystem::path file;
  Answer answer;
  std::string error;

  /// The line that `vit-deploy predict --json` writes.
  std::string json() const;
};

/// A loaded variant of a bundle. Threads may share it.
class Model {
 public:
  /// Checks the bundle's version, and the hash of each file that it uses.
  explicit Model(const std::filesystem::path& bundle, const Options& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  Answer predict(const Image& image, int top_k = 5) const;
  std::vector<Answer> predict_batch(const std::vector<Image>& images, int top_k = 5) const;
  /// A row for each file and each image in a folder, in order. Decodes while the model runs.
  void predict_files(const std::vector<std::filesystem::path>& paths,
                     const std::function<void(const Row&)>& on_row, int top_k = 5) const;

  Input preprocess(const Image& image) const;
  std::vector<Outputs> run(const std::vector<Input>& inputs) const;

  /// Throws GateError unless this machine gives the answers that the export recorded.
  void self_test() const;

  const std::string& variant() const;
  const std::string& backend() const;
  /// The class names, if the bundle has them.
  const std::vector<std::string>& labels() const;
  /// Whether the bundle was made only to size hardware.
  bool has_random_weights() const;

 private:
  void check_probes(bool singly) const;

  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace vit_deploy
