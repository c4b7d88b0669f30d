// How many threads this process can keep busy.
#pragma once

#include <filesystem>

namespace vit_deploy {

/// `wanted`, or for 0 the least of the physical cores, the CPU affinity and the container's quota.
int thread_count(int wanted, const std::filesystem::path& sys = "/sys");

}  // namespace vit_deploy
