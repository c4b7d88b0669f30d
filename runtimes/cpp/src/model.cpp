#include <algorithm>
#include <cstring>
#include <future>
#include <optional>
#include <utility>

#include "answers.hpp"
#include "bundle.hpp"
#include "files.hpp"
#include "images.hpp"
#include "openvino.hpp"
#include "parity.hpp"
#include "session.hpp"
#include "tensorrt.hpp"
#include "threads.hpp"

namespace vit_deploy {
namespace {

namespace fs = std::filesystem;

// Larger batches are no faster on a CPU, and the memory arena never shrinks.
constexpr std::size_t kBatch = 8;
constexpr std::size_t kSelfTestBatches[] = {1, 2, 3, SIZE_MAX};
constexpr char kOnnxRuntime[] = "onnxruntime", kOpenVino[] = "openvino", kTensorRt[] = "tensorrt";

template <typename Item>
std::vector<Item> slice(const std::vector<Item>& items, std::size_t start, std::size_t count) {
  const auto first = items.begin() + start;
  return {first, first + std::min(count, items.size() - start)};
}

template <typename Value>
std::vector<std::vector<Value>> rows_of(const Bytes& bytes, std::size_t width) {
  const std::size_t row_bytes = width * sizeof(Value);
  if (bytes.empty() || row_bytes == 0 || bytes.size() % row_bytes) {
    throw DamagedBundleError("The manifest's sizes do not fit the bundle. Export it again.");
  }
  std::vector<std::vector<Value>> rows(bytes.size() / row_bytes, std::vector<Value>(width));
  for (std::size_t n = 0; n < rows.size(); ++n) {
    std::memcpy(rows[n].data(), bytes.data() + n * row_bytes, row_bytes);
  }
  return rows;
}

void check_top_k(int top_k) {
  if (top_k < 1) throw InputError("top_k must be at least 1, not " + std::to_string(top_k) + ".");
}

std::string choose_backend(const Variant& variant, const std::string& wanted) {
  const bool on_gpu = variant.device == Device::cuda;
  if (wanted.empty()) {
    if (on_gpu) return kTensorRt;
    return variant.on_openvino && openvino_is_faster() ? kOpenVino : kOnnxRuntime;
  }
  if (on_gpu ? wanted != kTensorRt : wanted != kOnnxRuntime && wanted != kOpenVino) {
    throw InputError("There is no backend '" + wanted + "' for this device. Choose " +
                     (on_gpu ? kTensorRt : "onnxruntime or openvino") + ".");
  }
  if (wanted == kOpenVino && !variant.on_openvino) {
    throw InputError(variant.name +
                     " has not passed its gate on openvino. Choose the backend onnxruntime.");
  }
  return wanted;
}

}  // namespace

struct Model::State {
  Bundle bundle;
  std::optional<Gpu> gpu;
  Variant variant;
  std::string backend;
  // Hashed while ONNX Runtime loads it. Nothing runs until both are done.
  std::shared_future<fs::path> graph;
  std::vector<std::string> labels;
  Session preprocessing;
  std::unique_ptr<Network> network;

  State(const fs::path& folder, const Options& options, int threads)
      : bundle(folder),
        gpu(options.device == Device::cuda ? std::optional(find_gpu()) : std::nullopt),
        variant(choose(options.variant)),
        backend(choose_backend(variant, options.backend)),
        graph(std::async(std::launch::async, [this] { return bundle.graph(variant); })),
        labels(bundle.labels()),
        preprocessing(bundle.path("preprocess.onnx"), {threads, /*keep_memory=*/false}),
        network(open_network(threads)) {
    graph.get();
  }

  Variant choose(const std::string& name) const {
    if (gpu) return gpu_variant(bundle, name, *gpu);
    return name.empty() ? bundle.variants(Device::cpu).front() : bundle.variant(name, Device::cpu);
  }

  std::unique_ptr<Network> open_network(int threads) {
    if (gpu) {
      const fs::path sound = graph.get();  // first, or the cache could keep a damaged engine
      return std::make_unique<Session>(
          sound, SessionSettings{threads, true, tensorrt_options(bundle, variant, *gpu)});
    }
    if (backend == kOpenVino) return open_in_openvino(graph.get(), threads, variant.bf16);
    try {
      const fs::path file = bundle.folder() / variant.graph_files.front();
      return std::make_unique<Session>(file, SessionSettings{threads});
    } catch (const DeviceError&) {
      graph.get();  // damage is the better explanation
      throw;
    }
  }

  std::size_t largest_batch() const { return gpu ? bundle.manifest().max_batch : kBatch; }

  Answer answer(const Outputs& outputs, int top_k) const {
    return interpret(outputs, bundle.manifest().output_kind, labels, top_k);
  }
};

Model::Model(const fs::path& bundle, const Options& options)
    : state_(std::make_unique<State>(bundle, options, thread_count(options.threads))) {
  // Miscompiled ViT engines are reported even in FP32, so none answers before its probes.
  if (state_->gpu) self_test();
  // OpenVINO too rewrites a graph for each processor. Its groups are compiled on need.
  if (backend() == kOpenVino) check_probes(/*singly=*/true);
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

const std::string& Model::variant() const { return state_->variant.name; }
const std::string& Model::backend() const { return state_->backend; }
const std::vector<std::string>& Model::labels() const { return state_->labels; }
bool Model::has_random_weights() const { return state_->bundle.manifest().random_weights; }

Input Model::preprocess(const Image& image) const {
  const cv::Mat rgb = read_rgb(image);
  return {state_->preprocessing.run(rgb.data, {rgb.rows, rgb.cols, 3}, rgb.total() * 3)};
}

std::vector<Outputs> Model::run(const std::vector<Input>& inputs) const {
  const Manifest& manifest = state_->bundle.manifest();
  std::vector<Outputs> outputs;
  for (std::size_t start = 0; start < inputs.size(); start += state_->largest_batch()) {
    const std::size_t count = std::min(state_->largest_batch(), inputs.size() - start);
    Bytes batch;
    for (std::size_t n = start; n < start + count; ++n) {
      const Bytes& bytes = inputs[n].bytes;
      if (bytes.size() != manifest.input.bytes()) {
        throw InputError("run() takes inputs of " + std::to_string(manifest.input.bytes()) +
                         " bytes, not " + std::to_string(bytes.size()) + ". Use preprocess().");
      }
      batch.insert(batch.end(), bytes.begin(), bytes.end());
    }
    std::vector<std::int64_t> shape = manifest.input.shape;
    shape.insert(shape.begin(), count);
    const Bytes result = state_->network->run(batch.data(), shape, batch.size());
    const auto rows = rows_of<float>(result, manifest.output_size);
    outputs.insert(outputs.end(), rows.begin(), rows.end());
  }
  if (outputs.size() != inputs.size()) {
    throw DamagedBundleError("The manifest's output size does not fit the graph. Export it again.");
  }
  return outputs;
}

Answer Model::predict(const Image& image, int top_k) const {
  check_top_k(top_k);
  return state_->answer(run({preprocess(image)}).front(), top_k);
}

std::vector<Answer> Model::predict_batch(const std::vector<Image>& images, int top_k) const {
  check_top_k(top_k);
  std::vector<Answer> answers;
  std::vector<Input> inputs;
  for (const Image& image : images) {
    inputs.push_back(preprocess(image));
    if (inputs.size() < state_->largest_batch() && &image != &images.back()) continue;
    for (const Outputs& outputs : run(inputs)) answers.push_back(state_->answer(outputs, top_k));
    inputs.clear();
  }
  return answers;
}

void Model::predict_files(const std::vector<fs::path>& paths,
                          const std::function<void(const Row&)>& on_row, int top_k) const {
  check_top_k(top_k);
  const auto answer = [&](std::vector<Row> rows, const std::vector<Input>& readable) {
    const auto outputs = run(readable);
    auto next = outputs.begin();
    for (Row& row : rows) {
      if (row.error.empty()) row.answer = state_->answer(*next++, top_k);
    }
    return rows;
  };
  std::vector<Row> rows;
  std::vector<Input> inputs;
  std::future<std::vector<Row>> running;
  const auto hand_over = [&] {
    const auto done = running.valid() ? running.get() : std::vector<Row>();
    if (!rows.empty()) {
      running = std::async(std::launch::async, answer, std::exchange(rows, {}),
                           std::exchange(inputs, {}));
    }
    for (const Row& row : done) on_row(row);
  };
  const auto take = [&](const fs::path& file) {
    rows.push_back({file, {}, {}});
    try {
      inputs.push_back(preprocess(file));
    } catch (const ImageError& error) {
      rows.back().error = error.what();
    }
    if (rows.size() == state_->largest_batch()) hand_over();
  };
  for (const fs::path& path : paths) visit_images(path, take);
  while (!rows.empty() || running.valid()) hand_over();
}

void Model::self_test() const { check_probes(/*singly=*/false); }

void Model::check_probes(bool singly) const {
  const Bundle& bundle = state_->bundle;
  const Manifest& manifest = bundle.manifest();
  std::vector<Input> probes;
  for (auto& row :
       rows_of<std::uint8_t>(bundle.array("probes.inputs.npy"), manifest.input.bytes())) {
    probes.push_back({std::move(row)});
  }
  check_pixels(probes.front(), preprocess(bundle.path("probes.first.png")), manifest.input);

  std::vector<Outputs> outputs;
  for (std::size_t turn = 0; outputs.size() < probes.size(); ++turn) {
    const std::size_t count = singly ? 1 : kSelfTestBatches[turn];
    const auto found = run(slice(probes, outputs.size(), count));
    outputs.insert(outputs.end(), found.begin(), found.end());
  }
  for (const std::string& file :
       {state_->variant.probe_outputs, std::string("probes.pytorch.npy")}) {
    check_parity(rows_of<float>(bundle.array(file), manifest.output_size), outputs,
                 state_->variant.tolerance,
                 variant() + " on " + backend() + " misses its self-test against " + file);
  }
}

}  // namespace vit_deploy
