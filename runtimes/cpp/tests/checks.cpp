// The library's API, for tests/cpp to drive: vit-checks CHECK BUNDLE [PATH...]
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <iostream>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <random>

#include "files.hpp"
#include "tensorrt.hpp"
#include "threads.hpp"

namespace {

using namespace vit_deploy;
using Words = std::vector<std::string>;

#define CHECK(condition) \
  if (!(condition)) throw std::logic_error("line " + std::to_string(__LINE__) + ": " #condition)

template <typename Expected, typename Work>
bool throws(const std::string& cause, Work work) {
  try {
    work();
  } catch (const Expected& error) {
    return std::string(error.what()).find(cause) != std::string::npos;
  }
  return false;
}

template <typename Value>
void print(const std::vector<Value>& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value));
}

std::vector<Input> random_inputs(const Model& model, int count, unsigned seed) {
  std::vector<Input> inputs(count, model.preprocess(cv::Mat(1, 1, CV_8UC1, cv::Scalar(0))));
  cv::RNG random(seed + 1);
  for (Input& input : inputs) random.fill(input.bytes, cv::RNG::UNIFORM, 0, 256);
  return inputs;
}

void pixels(const Words& words) {
  const Model model(words[0]);
  for (std::size_t n = 1; n < words.size(); ++n) print(model.preprocess(words[n]).bytes);
}

// BUNDLE VARIANT BACKEND, then a file of raw bytes for each input.
void outputs(const Words& words) {
  std::vector<Input> inputs;
  for (std::size_t n = 3; n < words.size(); ++n) inputs.push_back({read_file(words[n])});
  const Model model(words[0], {words[1], Device::cpu, 0, words[2]});
  for (const Outputs& row : model.run(inputs)) print(row);
}

void kinds_of_input(const Words& words) {
  Model loaded(words[0]);
  const Model model = std::move(loaded);
  const cv::Mat bgr = cv::imread(words[1]);
  cv::Mat framed, bgra, grey, grey_as_bgr;
  cv::copyMakeBorder(bgr, framed, 3, 5, 7, 9, cv::BORDER_CONSTANT);
  const cv::Mat region = framed(cv::Rect(7, 3, bgr.cols, bgr.rows));
  CHECK(!region.isContinuous());
  cv::cvtColor(bgr, bgra, cv::COLOR_BGR2BGRA);
  std::vector<Image> images{words[1], read_file(words[1]), bgr, region, bgra};
  for (const Image& image : images) {
    CHECK(model.preprocess(image).bytes == model.preprocess(words[1]).bytes);
  }
  cv::cvtColor(bgr, grey, cv::COLOR_BGR2GRAY);
  cv::cvtColor(grey, grey_as_bgr, cv::COLOR_GRAY2BGR);
  CHECK(model.preprocess(grey).bytes == model.preprocess(grey_as_bgr).bytes);

  images.resize(19, grey);
  const auto answers = model.predict_batch(images, 2);
  CHECK(answers.size() == 19 && model.predict_batch({}).empty());
  for (std::size_t n = 0; n < images.size(); ++n) {
    const Prediction alone = model.predict(images[n]).predictions[1];
    CHECK(answers[n].predictions.size() == 2 && answers[n].predictions[1].label == alone.label);
    CHECK(std::abs(answers[n].predictions[1].score - alone.score) < 1e-5);
  }
}

void bad_input(const Words& words) {
  const Model model(words[0]);
  const cv::Mat planes(std::vector{3, 40, 40}, CV_8U), fine(4, 4, CV_8UC3, cv::Scalar(0));
  CHECK(throws<ImageError>("CV_32FC3", [&] { model.predict(cv::Mat(40, 40, CV_32FC3)); }));
  CHECK(throws<ImageError>("channels-first", [&] { model.predict(planes); }));
  CHECK(throws<ImageError>("empty", [&] { model.predict(cv::Mat()); }));
  CHECK(throws<ImageError>("empty", [&] { model.predict(Bytes()); }));
  CHECK(throws<InputError>("preprocess()", [&] { model.run({Input{Bytes(5)}}); }));
  CHECK(throws<InputError>("top_k", [&] { model.predict(fine, 0); }));
  CHECK(throws<InputError>("threads", [&] { Model(words[0], {"", Device::cpu, -1}); }));
}

void eight_threads(const Words& words) {
  const Model model(words[0]);
  const auto work = [&](unsigned seed) {
    std::vector<std::vector<Outputs>> results;
    for (int count = 1; count < 12; ++count) {
      results.push_back(model.run(random_inputs(model, count, seed * 100 + count)));
    }
    return results;
  };
  std::vector<std::future<std::vector<std::vector<Outputs>>>> threads;
  for (unsigned seed = 0; seed < 8; ++seed) {
    threads.push_back(std::async(std::launch::async, work, seed));
  }
  for (const auto& thread : threads) thread.wait();
  for (unsigned seed = 0; seed < 8; ++seed) CHECK(threads[seed].get() == work(seed));
}

void forked(const Words& words) {
  const Options options{"", Device::cpu, 2, "openvino"};
  const Model model(words[0], options);
  const auto inputs = random_inputs(model, 8, 0);
  const Outputs last = model.run(inputs).back();
  if (fork() == 0) {
    alarm(60);
    CHECK(cv::norm(model.run(inputs).back(), last) < 1e-4);
    CHECK(throws<UnavailableError>("fork", [&] { Model(words[0], options); }));
    _exit(Model(words[0]).backend() != "onnxruntime");
  }
  int status = -1;
  wait(&status);
  CHECK(status == 0);
}

// Prints the resident bytes after each 200 of 2,000 mixed batches.
void memory(const Words& words) {
  const Model model(words[0]);
  std::mt19937 random(0);
  for (int batch = 1; batch <= 2000; ++batch) {
    model.run(random_inputs(model, 1 + random() % 20, batch));
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    if (batch % 200 == 0) std::cout << pages * sysconf(_SC_PAGESIZE) << '\n';
  }
}

// A stand-in for /sys.
void threads(const Words& words) { std::cout << thread_count(0, words[0]); }

// BUNDLE VARIANT ARCHITECTURE TENSORRT_VERSION
void provider(const Words& words) {
  const Bundle bundle(words[0]);
  const Gpu gpu{std::stoi(words[2]), std::stoi(words[3]), "1.24.2", "Linux-x86_64"};
  const Variant variant = gpu_variant(bundle, words[1], gpu);
  for (const auto& [name, value] : tensorrt_options(bundle, variant, gpu)) {
    std::cout << name << '=' << value << '\n';
  }
}

}  // namespace

int main(int count, char** values) try {
  const std::map<std::string, void (*)(const Words&)> checks{
      {"pixels", pixels},       {"outputs", outputs},  {"kinds_of_input", kinds_of_input},
      {"bad_input", bad_input}, {"memory", memory},    {"eight_threads", eight_threads},
      {"threads", threads},     {"provider", provider}, {"forked", forked}};
  checks.at(values[1])(Words(values + 2, values + count));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
