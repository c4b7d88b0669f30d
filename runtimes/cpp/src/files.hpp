// Read files, and find the images below a folder.
#pragma once

#include "vit_deploy/vit_deploy.hpp"

namespace vit_deploy {

/// Throws std::system_error.
Bytes read_file(const std::filesystem::path& path);

/// Visit each image below a folder, in order of name, passing over hidden files and folders.
/// A file, or a folder that has no image or cannot be listed, is visited itself.
void visit_images(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path&)>& visit);

}  // namespace vit_deploy
