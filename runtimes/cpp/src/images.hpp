// Turn files, bytes and matrices into upright 8-bit RGB.
#pragma once

#include "vit_deploy/vit_deploy.hpp"

namespace vit_deploy {

/// The result is continuous.
cv::Mat read_rgb(const Image& image);

}  // namespace vit_deploy
