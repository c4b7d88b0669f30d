// Open a bundle. Every file is checked against its hash before it is used.
#pragma once

#include <map>

#include "vit_deploy/vit_deploy.hpp"

namespace vit_deploy {

struct Limit {
  std::string metric;
  double value;
};

struct Variant {
  std::string name;
  Device device;
  /// The graph, then its weights if they have a file of their own.
  std::vector<std::string> graph_files;
  std::string probe_outputs;
  Limit tolerance;
  /// Whether it passed its gate on OpenVINO too, and with BF16.
  bool on_openvino = false, bf16 = false;
};

struct InputLayout {
  std::string name;
  bool is_float;
  std::vector<std::int64_t> shape;

  std::size_t bytes() const;
};

struct Manifest {
  InputLayout input;
  std::string output_kind;
  std::size_t output_size;
  int max_batch;
  bool random_weights;
  std::vector<Variant> variants;
  std::map<std::string, std::string> hashes;
};

class Bundle {
 public:
  explicit Bundle(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  std::filesystem::path path(const std::string& name) const;
  std::filesystem::path graph(const Variant& variant) const;
  /// The values of a .npy file, without its header.
  Bytes array(const std::string& name) const;
  std::vector<std::string> labels() const;

  /// Those made for a device, fastest first.
  std::vector<Variant> variants(Device device) const;
  Variant variant(const std::string& name, Device device) const;

 private:
  std::filesystem::path folder_;
  Manifest manifest_;
};

}  // namespace vit_deploy
