#include "parity.hpp"

#include <algorithm>
#include <cmath>
#include <opencv2/core.hpp>
#include <sstream>

namespace vit_deploy {
namespace {

using Table = std::vector<Outputs>;

double relative_error(const Table& reference, const Table& outputs) {
  double error = 0, peak = 1e-30;
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    error = std::max(error, cv::norm(reference[row], outputs[row], cv::NORM_INF));
    peak = std::max(peak, cv::norm(reference[row], cv::NORM_INF));
  }
  return error / peak;
}

double mean_kl(const Table& reference, const Table& outputs) {
  double total = 0;
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    const auto expected = log_softmax(reference[row]), found = log_softmax(outputs[row]);
    for (std::size_t n = 0; n < found.size(); ++n) {
      total += std::exp(expected[n]) * (expected[n] - found[n]);
    }
  }
  return total / outputs.size();
}

double worst_cosine(const Table& reference, const Table& outputs) {
  double worst = 1;
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    const cv::Mat expected(reference[row]), found(outputs[row]);
    const double lengths = std::max(cv::norm(expected) * cv::norm(found), 1e-30);
    worst = std::min(worst, expected.dot(found) / lengths);
  }
  return worst;
}

}  // namespace

std::vector<double> log_softmax(const Outputs& logits) {
  const double peak = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  std::vector<double> result(logits.begin(), logits.end());
  for (double& logit : result) logit = logit - peak - std::log(total);
  return result;
}

void check_parity(const Table& reference, const Table& outputs, const Limit& limit,
                  const std::string& what) {
  const auto is_finite = [](const Outputs& row) { return cv::checkRange(row); };
  if (reference.size() != outputs.size() ||
      !std::all_of(outputs.begin(), outputs.end(), is_finite)) {
    throw GateError(what + ": the outputs hold NaN or infinity, or are too few.");
  }
  const bool is_floor = limit.metric == "worst_cosine";
  const auto measure = is_floor ? worst_cosine : limit.metric == "kl" ? mean_kl : relative_error;
  const double found = measure(reference, outputs);
  if (is_floor ? found >= limit.value : found <= limit.value) return;
  std::ostringstream message;
  message << what << ": " << limit.metric << " is " << found << ", and must be at "
          << (is_floor ? "least " : "most ") << limit.value
          << ". Use another variant or backend, or another version of the backend.";
  throw GateError(message.str());
}

void check_pixels(const Input& recorded, const Input& found, const InputLayout& layout) {
  const auto values = [&](const Input& input) {
    const int count = static_cast<int>(input.bytes.size() / (layout.is_float ? sizeof(float) : 1));
    return cv::Mat(1, count, layout.is_float ? CV_32F : CV_8U,
                   const_cast<std::uint8_t*>(input.bytes.data()));
  };
  const cv::Mat expected = values(recorded);
  double low = 0, high = 0;
  cv::minMaxLoc(expected, &low, &high);
  if (found.bytes.size() != recorded.bytes.size() ||
      !(cv::norm(expected, values(found), cv::NORM_L1) / expected.total() <= (high - low) / 255)) {
    throw GateError(
        "The preprocessing does not give the pixels that the export recorded. Export the bundle "
        "again, or use another version of ONNX Runtime or OpenCV.");
  }
}

}  // namespace vit_deploy
