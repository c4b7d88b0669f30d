#include "threads.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include "vit_deploy/vit_deploy.hpp"

namespace vit_deploy {
namespace {

namespace fs = std::filesystem;

// Each of these gives 0 if there is no such limit.

long physical_cores(const fs::path& sys) {
  std::set<std::string> cores;
  std::error_code missing;
  for (const auto& cpu : fs::directory_iterator(sys / "devices/system/cpu", missing)) {
    std::string siblings;
    if (std::ifstream(cpu.path() / "topology/thread_siblings_list") >> siblings) {
      cores.insert(siblings);
    }
  }
  return static_cast<long>(cores.size());
}

long affinity() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::thread::hardware_concurrency();
}

long quota(const fs::path& cgroup) {
  long share = 0, period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> share >> period)) {
    std::ifstream(cgroup / "cpu/cpu.cfs_quota_us") >> share;
    std::ifstream(cgroup / "cpu/cpu.cfs_period_us") >> period;
  }
  return share > 0 && period > 0 ? (share + period - 1) / period : 0;
}

}  // namespace

int thread_count(int wanted, const fs::path& sys) {
  if (wanted < 0) throw InputError("threads must be at least 1, or 0 for the default.");
  if (wanted > 0) return wanted;
  std::set<long> limits{physical_cores(sys), affinity(), quota(sys / "fs/cgroup")};
  limits.erase(0);
  return limits.empty() ? 1 : static_cast<int>(*limits.begin());
}

}  // namespace vit_deploy
