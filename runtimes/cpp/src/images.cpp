#include "images.hpp"

#include <algorithm>
#include <opencv2/core/check.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include "files.hpp"

namespace vit_deploy {
namespace {

// Older OpenCV returns a picture for a JPEG that is cut short.
bool is_cut_jpeg(const Bytes& data) {
  constexpr std::uint8_t start_of_scan = 0xDA, end_of_image[] = {0xFF, 0xD9};
  if (data.size() < 2 || data[0] != 0xFF || data[1] != 0xD8) return false;
  std::size_t at = 2;  // skip the segments, since a thumbnail in them has an end of its own
  while (at + 4 <= data.size() && data[at] == 0xFF && data[at + 1] != start_of_scan) {
    at += data[at + 1] == 0xFF ? 1 : 2 + (data[at + 2] << 8 | data[at + 3]);
  }
  const auto scan = data.begin() + std::min(at, data.size());
  return std::find_end(scan, data.end(), end_of_image, end_of_image + 2) == data.end();
}

cv::Mat from_matrix(const cv::Mat& matrix) {
  if (matrix.depth() != CV_8U) {
    throw ImageError("An image matrix must be CV_8U in 0..255, not " +
                     cv::typeToString(matrix.type()) +
                     ". Pass the picture as it was before any scaling or normalization.");
  }
  const int channels = matrix.channels();
  if (matrix.empty() || matrix.dims != 2 || channels == 2 || channels > 4) {
    throw ImageError(
        "An image matrix must have rows, columns and 1, 3 or 4 channels in BGR order; this one is "
        "empty, channels-first or has other channels. Pass what cv::imread gives.");
  }
  cv::Mat rgb;
  cv::cvtColor(matrix, rgb, channels == 1 ? cv::COLOR_GRAY2RGB : cv::COLOR_BGR2RGB);
  return rgb;
}

cv::Mat decode_rgb(const Bytes& data) {
#if CV_VERSION_MAJOR * 100 + CV_VERSION_MINOR >= 411
  return cv::imdecode(data, cv::IMREAD_COLOR_RGB);
#else
  const cv::Mat bgr = cv::imdecode(data, cv::IMREAD_COLOR);
  return bgr.empty() ? bgr : from_matrix(bgr);
#endif
}

cv::Mat decode(const Bytes& data, const std::string& name) {
  if (data.empty()) throw ImageError(name + " is empty.");
  try {
    const cv::Mat rgb = is_cut_jpeg(data) ? cv::Mat() : decode_rgb(data);
    if (!rgb.empty() && rgb.type() == CV_8UC3) return rgb;
  } catch (const cv::Exception& error) {
    if (error.err.find("CV_IO_MAX_IMAGE") != std::string::npos) {
      throw ImageError(name + " is past the limit on an image's pixels. Scale it down.");
    }
  }
  throw ImageError(name +
                   " cannot be decoded: it is cut short, damaged, or not a JPEG, PNG, WebP, BMP, "
                   "TIFF, GIF or AVIF.");
}

}  // namespace

cv::Mat read_rgb(const Image& image) {
  if (const auto* matrix = std::get_if<cv::Mat>(&image)) return from_matrix(*matrix);
  if (const auto* bytes = std::get_if<Bytes>(&image)) return decode(*bytes, "The encoded image");
  const std::string path = std::get<std::filesystem::path>(image).string();
  try {
    return decode(read_file(path), path);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::is_a_directory) {
      throw ImageError(path + " is a folder, and no image was taken from it.");
    }
    throw ImageError("Cannot read " + path + ": " + error.code().message() + ". Check the path.");
  }
}

}  // namespace vit_deploy
