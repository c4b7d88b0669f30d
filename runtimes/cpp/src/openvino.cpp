#include "openvino.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <opencv2/core/utility.hpp>
#include <openvino/runtime/core.hpp>
#include <utility>

namespace vit_deploy {
namespace {

// A dynamic batch is a third slower, so graphs are compiled for one image and for a group.
constexpr std::size_t kGroup = 8;

std::atomic<pid_t> started_in{0};

// A fork leaves them behind, and whatever waits for one never returns.
bool lost_its_threads() { return started_in && started_in != getpid(); }

[[noreturn]] void fail(const std::string& failure, const std::exception& error) {
  throw DeviceError(std::string("OpenVINO ") + ov::get_openvino_version().buildNumber + " " +
                    failure + " (" + error.what() +
                    "). Upgrade it, or choose the backend onnxruntime.");
}

class OpenVino : public Network {
 public:
  OpenVino(const std::filesystem::path& graph, int threads, bool bf16)
      : model_(core_.read_model(graph.string())),
        // Pinned, two processes would take the same cores.
        settings_{ov::inference_num_threads(threads), ov::hint::enable_cpu_pinning(false)},
        // Half a group on each half of the threads is faster: they seldom wait for others.
        streams_(threads % 2 ? 1 : 2) {
    const auto able = core_.get_property("CPU", ov::device::capabilities);
    bf16 = bf16 && std::count(able.begin(), able.end(), ov::device::capability::BF16);
    settings_.insert(ov::hint::inference_precision(bf16 ? ov::element::bf16 : ov::element::f32));
    idle_.emplace(1, borrow(1));
  }

  Bytes run(const std::uint8_t* input, const std::vector<std::int64_t>& shape,
            std::size_t bytes) const override try {
    Bytes outputs;
    const std::size_t images = shape.front();
    for (std::size_t start = 0; start < images;) {
      // A single image needs only the caller's thread.
      const std::size_t count = images - start < kGroup || lost_its_threads() ? 1 : kGroup;
      infer(input + start * (bytes / images), count, bytes / images, outputs);
      start += count;
    }
    return outputs;
  } catch (const ov::Exception& error) {
    fail("failed", error);
  }

 private:
  /// One for each stream. Threads cannot share them, and new ones cost 2%.
  using Requests = std::vector<ov::InferRequest>;

  Requests borrow(std::size_t images) const {
    const std::lock_guard lock(mutex_);
    if (auto idle = idle_.extract(images)) return std::move(idle.mapped());
    Requests requests(std::min(streams_, images));
    // Each takes about a second and a copy of the weights, so only on first need.
    if (!compiled_.count(images)) {
      ov::PartialShape shape = model_->input().get_partial_shape();
      shape[0] = images / requests.size();
      model_->reshape(shape);
      ov::AnyMap settings = settings_;
      settings.insert(ov::num_streams(static_cast<int>(requests.size())));
      compiled_.emplace(images, core_.compile_model(model_, "CPU", settings));
    }
    for (ov::InferRequest& request : requests) request = compiled_[images].create_infer_request();
    return requests;
  }

  void infer(const std::uint8_t* input, std::size_t images, std::size_t image_bytes,
             Bytes& outputs) const {
    Requests requests = borrow(images);
    const std::size_t share = images / requests.size() * image_bytes;
    for (ov::InferRequest& request : requests) {
      ov::Tensor tensor = request.get_input_tensor();
      if (tensor.get_byte_size() != share) {
        throw DamagedBundleError("The manifest's input does not fit the graph. Export it again.");
      }
      std::memcpy(tensor.data(), std::exchange(input, input + share), share);
      images == 1 ? request.infer() : request.start_async();
    }
    for (ov::InferRequest& request : requests) {
      if (images > 1) request.wait();
      ov::Tensor result = request.get_output_tensor();
      const auto* start = static_cast<const std::uint8_t*>(result.data());
      outputs.insert(outputs.end(), start, start + result.get_byte_size());
    }
    const std::lock_guard lock(mutex_);
    idle_.emplace(images, std::move(requests));
  }

  mutable ov::Core core_;
  std::shared_ptr<ov::Model> model_;
  ov::AnyMap settings_;
  std::size_t streams_;
  mutable std::mutex mutex_;
  mutable std::map<std::size_t, ov::CompiledModel> compiled_;
  mutable std::multimap<std::size_t, Requests> idle_;
};

}  // namespace

bool openvino_is_faster() {
  return cv::checkHardwareSupport(CV_CPU_AVX_512VNNI) && !lost_its_threads();
}

std::unique_ptr<Network> open_in_openvino(const std::filesystem::path& graph, int threads,
                                          bool bf16) try {
  if (lost_its_threads()) {
    throw UnavailableError(
        "OpenVINO cannot load in a fork of a process that has used it. Fork before the first "
        "load, or choose the backend onnxruntime.");
  }
  started_in = getpid();
  return std::make_unique<OpenVino>(graph, threads, bf16);
} catch (const ov::Exception& error) {
  fail("cannot load " + graph.string(), error);
}

}  // namespace vit_deploy
