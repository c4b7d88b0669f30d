// How far outputs are from those that the export recorded.
#pragma once

#include "bundle.hpp"

namespace vit_deploy {

std::vector<double> log_softmax(const Outputs& logits);

/// Throws GateError, with `what` in its message, if the limit does not hold.
void check_parity(const std::vector<Outputs>& reference, const std::vector<Outputs>& outputs,
                  const Limit& limit, const std::string& what);

/// Throws GateError if two inputs differ by more than decoders and resize kernels do.
void check_pixels(const Input& recorded, const Input& found, const InputLayout& layout);

}  // namespace vit_deploy
