// What runs a graph.
#pragma once

#include "vit_deploy/vit_deploy.hpp"

namespace vit_deploy {

class Network {
 public:
  virtual ~Network() = default;

  /// The bytes of the graph's one output. May be called from many threads.
  virtual Bytes run(const std::uint8_t* input, const std::vector<std::int64_t>& shape,
                    std::size_t bytes) const = 0;
};

}  // namespace vit_deploy
