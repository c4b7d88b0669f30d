// From a model's raw outputs to what users read.
#pragma once

#include "vit_deploy/vit_deploy.hpp"

namespace vit_deploy {

Answer interpret(const Outputs& outputs, const std::string& kind,
                 const std::vector<std::string>& labels, int top_k);

}  // namespace vit_deploy
