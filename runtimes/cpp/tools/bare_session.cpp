// The least that a program can do to get an answer from a graph: bare-session GRAPH THREADS
#include <onnxruntime_cxx_api.h>

#include <cstring>
#include <iostream>
#include <string>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(std::stoi(arguments[2]));
  Ort::Session session(environment, arguments[1], options);

  const auto type = session.GetInputTypeInfo(0);
  auto shape = type.GetTensorTypeAndShapeInfo().GetShape();
  shape[0] = 1;
  auto input =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(),
                               type.GetTensorTypeAndShapeInfo().GetElementType());
  std::memset(input.GetTensorMutableRawData(), 0, input.GetTensorSizeInBytes());
  const std::string from = session.GetInputNames()[0], to = session.GetOutputNames()[0];
  const char *input_name = from.c_str(), *output_name = to.c_str();
  session.Run(Ort::RunOptions{nullptr}, &input_name, &input, 1, &output_name, 1);
  std::cout << std::endl;
}
