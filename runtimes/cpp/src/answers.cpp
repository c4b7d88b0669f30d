#include "answers.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "parity.hpp"

namespace vit_deploy {
namespace {

std::string dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

template <typename Item, typename Write>
std::string list(const std::vector<Item>& items, Write write) {
  std::string text;
  for (const Item& item : items) text += (text.empty() ? "" : ", ") + write(item);
  return "[" + text + "]";
}

}  // namespace

Answer interpret(const Outputs& outputs, const std::string& kind,
                 const std::vector<std::string>& labels, int top_k) {
  if (kind == "embedding") return {{}, outputs};
  std::vector<int> order(outputs.size());
  std::iota(order.begin(), order.end(), 0);
  if (kind != "regression") {  // values are not ranked
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return outputs[a] > outputs[b]; });
    order.resize(std::min<std::size_t>(top_k, order.size()));
  }
  const auto log_chances = log_softmax(outputs);
  Answer answer;
  for (const int index : order) {
    double score = outputs[index];
    if (kind == "classes") score = std::exp(log_chances[index]);
    if (kind == "multilabel") score = 1 / (1 + std::exp(-score));
    answer.predictions.push_back(
        {index, labels.empty() ? std::to_string(index) : labels[index], score});
  }
  return answer;
}

std::string Row::json() const {
  const std::string start = "{\"file\": " + dump(file.string());
  if (!error.empty()) return start + ", \"error\": " + dump(error) + "}";
  if (!answer.embedding.empty()) {
    return start + ", \"embedding\": " + list(answer.embedding, dump) + "}";
  }
  const auto write = [](const Prediction& each) {
    return "{\"index\": " + dump(each.index) + ", \"label\": " + dump(each.label) +
           ", \"score\": " + dump(each.score) + "}";
  };
  return start + ", \"predictions\": " + list(answer.predictions, write) + "}";
}

}  // namespace vit_deploy
