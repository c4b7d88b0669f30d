#include <iostream>
#include <vit_deploy/vit_deploy.hpp>

int main(int count, char** arguments) {
  if (count != 3) return std::cerr << "Usage: classify BUNDLE IMAGE\n", 2;
  try {
    const vit_deploy::Model model(arguments[1]);
    for (const auto& each : model.predict(arguments[2], 3).predictions) {
      std::cout << each.score << ' ' << each.label << '\n';
    }
  } catch (const vit_deploy::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
