// Prints the JSON Lines of `vit-deploy predict --json -`, with its exit codes.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <iostream>
#include <opencv2/core/utils/logger.hpp>
#include <vit_deploy/vit_deploy.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using vit_deploy::InputError;

constexpr char kUsage[] = R"(Usage: vit-predict BUNDLE [PATH...] [OPTIONS]

  --variant NAME     Default: the fastest
  --device cpu|cuda
  --backend NAME     onnxruntime or openvino; default: the fastest here
  --top-k K          Predictions per image: 5
  --threads N        Default: the cores this process may use
  --self-test        First check that this machine gives the recorded answers
  --time RUNS        Also write timings to standard error, as JSON

Exit codes: 0 success, 1 the self-test failed, 2 bad input or an unreadable file.
)";

struct Arguments {
  std::filesystem::path bundle;
  std::vector<std::filesystem::path> paths;
  vit_deploy::Options options;
  int top_k = 5, timed_runs = 0;
  bool self_test = false;
};

int positive(const std::string& option, const std::string& text) {
  int number = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 1) {
    throw InputError(option + " takes a number of at least 1, not '" + text + "'.");
  }
  return number;
}

vit_deploy::Device device(const std::string& name) {
  if (name == "cpu") return vit_deploy::Device::cpu;
  if (name == "cuda") return vit_deploy::Device::cuda;
  throw InputError("There is no device '" + name + "'. Choose cpu or cuda.");
}

Arguments parse(const std::vector<std::string>& words) {
  Arguments parsed;
  for (auto next = words.begin(); next != words.end();) {
    const std::string& word = *next++;
    const auto value = [&] {
      if (next == words.end()) throw InputError(word + " needs a value. See --help.");
      return *next++;
    };
    if (word == "--variant") parsed.options.variant = value();
    else if (word == "--device") parsed.options.device = device(value());
    else if (word == "--backend") parsed.options.backend = value();
    else if (word == "--top-k") parsed.top_k = positive(word, value());
    else if (word == "--threads") parsed.options.threads = positive(word, value());
    else if (word == "--time") parsed.timed_runs = positive(word, value());
    else if (word == "--self-test") parsed.self_test = true;
    else if (word.rfind("--", 0) == 0) throw InputError("No option " + word + ". See --help.");
    else if (parsed.bundle.empty()) parsed.bundle = word;
    else parsed.paths.emplace_back(word);
  }
  if (parsed.bundle.empty() || (parsed.paths.empty() && !parsed.self_test)) {
    throw InputError("Give a bundle and at least one image. See --help.");
  }
  return parsed;
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

template <typename Work>
double median_milliseconds(int runs, Work work) {
  std::vector<double> times;
  while (static_cast<int>(times.size()) < runs) {
    const auto start = Clock::now();
    work();
    times.push_back(milliseconds_since(start));
  }
  std::sort(times.begin(), times.end());
  return (times[runs / 2] + times[(runs - 1) / 2]) / 2;
}

int predict(const Arguments& arguments) {
  auto start = Clock::now();
  const vit_deploy::Model model(arguments.bundle, arguments.options);
  const double load_ms = milliseconds_since(start);
  if (model.has_random_weights()) std::cerr << "Note: RANDOM WEIGHTS, for sizing hardware only\n";
  if (arguments.self_test) {
    model.self_test();
    std::cerr << model.variant() << " passed its self-test on " << model.backend() << ".\n";
  }

  int answered = 0, failed = 0;
  std::filesystem::path readable;
  const auto print = [&](const vit_deploy::Row& row) {
    if (!row.error.empty()) {
      ++failed;
      std::cerr << "Error: " << row.error << '\n';
    } else if (answered++ == 0) {
      readable = row.file;
    }
    if (!(std::cout << row.json() << std::endl)) throw InputError("Cannot write the results.");
  };
  start = Clock::now();
  model.predict_files(arguments.paths, print, arguments.top_k);
  const double files_ms = milliseconds_since(start);

  if (const int runs = arguments.timed_runs; runs > 0 && answered > 0) {
    const std::vector inputs{model.preprocess(readable)};
    const double model_ms = median_milliseconds(runs, [&] { model.run(inputs); });
    const double file_ms = median_milliseconds(runs, [&] { model.predict(readable); });
    std::cerr << "{\"load_ms\": " << load_ms
              << ", \"images_per_second\": " << 1000 * answered / files_ms
              << ", \"model_ms\": " << model_ms << ", \"file_to_answer_ms\": " << file_ms << "}\n";
  }
  return failed ? 2 : 0;
}

}  // namespace

int main(int count, char** values) {
  const std::vector<std::string> words(values + 1, values + count);
  if (std::count(words.begin(), words.end(), "--help")) {
    std::cout << kUsage;
    return 0;
  }
  cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
  try {
    return predict(parse(words));
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return dynamic_cast<const vit_deploy::GateError*>(&error) ? 1 : 2;
  }
}
