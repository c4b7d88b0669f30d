#include "bundle.hpp"

#include <openssl/evp.h>

#include <cctype>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "files.hpp"

namespace vit_deploy {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kFormatVersion = 3;
constexpr char kLabels[] = "labels.json";

[[noreturn]] void damaged(const fs::path& path, const std::string& cause) {
  throw DamagedBundleError(path.string() + " is damaged (" + cause +
                           "). Copy the bundle again, or export it again.");
}

std::string sha256(const fs::path& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) damaged(path, "it cannot be read");
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  if (!context || !EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr)) {
    throw UnavailableError("OpenSSL has no SHA-256. Check its configuration.");
  }
  std::vector<char> chunk(1 << 18);
  while (stream.read(chunk.data(), chunk.size()).gcount() > 0) {
    EVP_DigestUpdate(context.get(), chunk.data(), stream.gcount());
  }
  unsigned char digest[32] = {};
  EVP_DigestFinal_ex(context.get(), digest, nullptr);
  std::string hex;
  for (const unsigned char byte : digest) {
    hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return hex;
}

// A plain name has no separator, so a manifest cannot point outside its bundle.
std::string plain(const std::string& name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (name.empty() || name[0] == '.' || !std::all_of(name.begin(), name.end(), allowed)) {
    throw std::invalid_argument("'" + name + "' is not a plain file name");
  }
  return name;
}

Variant parse_variant(const json& fields) {
  const json& tolerance = fields.at("tolerance");
  Variant variant{plain(fields.at("name")),
                  fields.at("device") == "cuda" ? Device::cuda : Device::cpu,
                  {plain(fields.at("graph"))},
                  plain(fields.at("probe_outputs")),
                  {tolerance.at("metric"), tolerance.at("value")}};
  if (!fields.at("weights").is_null()) variant.graph_files.push_back(plain(fields.at("weights")));
  if (const json gate = fields.value("openvino", json()); !gate.is_null()) {
    variant.on_openvino = true;
    variant.bf16 = gate.at("bf16");
  }
  return variant;
}

Manifest parse_manifest(const json& fields) {
  const json &input = fields.at("input"), &output = fields.at("output");
  Manifest manifest{{input.at("name"), input.at("dtype") == "float32", input.at("shape")},
                    output.at("kind"),
                    output.at("size"),
                    fields.at("max_batch"),
                    fields.at("origin").at("random_weights"),
                    {},
                    {}};
  const auto& shape = manifest.input.shape;
  if (shape.size() != 3 || *std::min_element(shape.begin(), shape.end()) < 1 ||
      manifest.max_batch < 1) {
    throw std::invalid_argument("its sizes are impossible");
  }
  for (const json& variant : fields.at("variants")) {
    manifest.variants.push_back(parse_variant(variant));
  }
  for (const auto& [name, file] : fields.at("files").items()) {
    manifest.hashes[plain(name)] = file.at("sha256");
  }
  return manifest;
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / "manifest.json";
  try {
    const json fields = json::parse(read_file(path));
    if (!fields.contains("format") || fields["format"] != "vit-deploy bundle") {
      throw BundleError(folder.string() +
                        " is not a bundle: its manifest.json belongs to something else.");
    }
    if (const int version = fields.at("format_version"); version > kFormatVersion) {
      throw BundleError(folder.string() + " has format version " + std::to_string(version) +
                        ", and this release reads up to " + std::to_string(kFormatVersion) +
                        ". Upgrade vit-deploy.");
    }
    return parse_manifest(fields);
  } catch (const std::system_error& error) {
    throw BundleError(folder.string() +
                      " is not a bundle (cannot read manifest.json: " + error.code().message() +
                      "). Give the folder that `vit-deploy export` wrote.");
  } catch (const json::exception& error) {
    damaged(path, error.what());
  } catch (const std::invalid_argument& error) {
    damaged(path, error.what());
  }
}

}  // namespace

std::size_t InputLayout::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), is_float ? sizeof(float) : 1,
                         std::multiplies<std::size_t>());
}

Bundle::Bundle(fs::path folder)
    : folder_(fs::absolute(folder / "")), manifest_(read_manifest(folder)) {}

fs::path Bundle::path(const std::string& name) const {
  const auto recorded = manifest_.hashes.find(name);
  if (recorded == manifest_.hashes.end()) damaged(folder_, "it has no hash for " + name);
  const fs::path path = folder_ / name;
  if (sha256(path) != recorded->second) damaged(path, "it does not match its hash");
  return path;
}

fs::path Bundle::graph(const Variant& variant) const {
  for (const std::string& name : variant.graph_files) path(name);
  return folder_ / variant.graph_files.front();
}

Bytes Bundle::array(const std::string& name) const {
  // Version 1 of the format: eight bytes of magic and version, then the header's length.
  const Bytes file = read_file(path(name));
  const std::size_t start = file.size() < 10 ? 10 : 10 + (file[8] | file[9] << 8);
  if (start >= file.size() || file[6] != 1) damaged(folder_ / name, "it is no .npy file");
  return {file.begin() + start, file.end()};
}

std::vector<std::string> Bundle::labels() const {
  if (!manifest_.hashes.count(kLabels)) return {};
  try {
    std::vector<std::string> names = json::parse(read_file(path(kLabels)));
    if (names.size() != manifest_.output_size) damaged(folder_ / kLabels, "its length is wrong");
    return names;
  } catch (const json::exception& error) {
    damaged(folder_ / kLabels, error.what());
  }
}

std::vector<Variant> Bundle::variants(Device device) const {
  std::vector<Variant> found;
  std::copy_if(manifest_.variants.begin(), manifest_.variants.end(), std::back_inserter(found),
               [&](const Variant& variant) { return variant.device == device; });
  if (found.empty()) {
    throw InputError(folder_.string() + " has no variant for this device. Export it again with " +
                     (device == Device::cuda ? "--target gpu." : "--target cpu."));
  }
  return found;
}

Variant Bundle::variant(const std::string& name, Device device) const {
  // The CPU runs the GPU graphs too, slowly.
  std::string choices;
  for (const Variant& each : device == Device::cpu ? manifest_.variants : variants(device)) {
    if (each.name == name) return each;
    choices += (choices.empty() ? "" : ", ") + each.name;
  }
  throw InputError(folder_.string() + " has no variant '" + name +
                   "' for this device; choose from " + choices + ".");
}

}  // namespace vit_deploy
