#include "files.hpp"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <set>

namespace vit_deploy {
namespace {

namespace fs = std::filesystem;
using Visit = std::function<void(const fs::path&)>;

bool has_image_suffix(const fs::path& name) {
  static const std::set<std::string> suffixes{".jpg",  ".jpeg", ".jpe", ".jfif", ".png",
                                              ".webp", ".bmp",  ".tif", ".tiff", ".gif",
                                              ".avif", ".ppm",  ".pgm"};
  std::string suffix = name.extension().string();
  for (char& c : suffix) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return suffixes.count(suffix) > 0;
}

void walk(const fs::path& folder, std::set<fs::path>& seen, const Visit& visit) {
  std::set<std::string> files, folders;
  try {
    if (!seen.insert(fs::canonical(folder)).second) return;
    for (const auto& entry : fs::directory_iterator(folder)) {
      std::error_code broken_link;
      (entry.is_directory(broken_link) ? folders : files).insert(entry.path().filename().string());
    }
  } catch (const fs::filesystem_error&) {
    return visit(folder);
  }
  for (const std::string& name : files) {
    if (name[0] != '.' && has_image_suffix(name)) visit(folder / name);
  }
  for (const std::string& name : folders) {
    if (name[0] != '.' && name != "__MACOSX") walk(folder / name, seen, visit);
  }
}

}  // namespace

Bytes read_file(const fs::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  Bytes bytes;
  std::uint8_t chunk[1 << 15];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    bytes.insert(bytes.end(), chunk, chunk + std::fread(chunk, 1, sizeof chunk, file.get()));
  }
  if (!file || std::ferror(file.get())) throw std::system_error(errno, std::generic_category());
  return bytes;
}

void visit_images(const fs::path& path, const Visit& visit) {
  std::set<fs::path> seen;
  bool found = false;
  walk(path, seen, [&](const fs::path& file) {
    found = true;
    visit(file);
  });
  if (!found) visit(path);
}

}  // namespace vit_deploy
