cmake_minimum_required(VERSION 3.18)
project(vit_deploy VERSION 0.1.0 LANGUAGES CXX)

option(VIT_DEPLOY_TESTS "Build the test programs" OFF)
set(OPENVINO_ROOT "" CACHE PATH "OpenVINO's folder, to run 8-bit variants on it")
string(COMPARE NOTEQUAL "${OPENVINO_ROOT}" "" VIT_DEPLOY_HAS_OPENVINO)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)
find_package(nlohmann_json 3.10 REQUIRED)

add_library(vit_deploy STATIC
  src/answers.cpp
  src/bundle.cpp
  src/files.cpp
  src/images.cpp
  src/model.cpp
  src/parity.cpp
  src/session.cpp
  src/tensorrt.cpp
  src/threads.cpp)
add_library(vit_deploy::vit_deploy ALIAS vit_deploy)
set_target_properties(vit_deploy PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(vit_deploy PUBLIC cxx_std_17)
target_compile_options(vit_deploy PRIVATE -Wall -Wextra)
target_include_directories(vit_deploy PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(vit_deploy
  PUBLIC opencv_core
  PRIVATE opencv_imgcodecs opencv_imgproc OnnxRuntime::OnnxRuntime OpenSSL::Crypto Threads::Threads
          ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(VIT_DEPLOY_HAS_OPENVINO)
  target_sources(vit_deploy PRIVATE src/openvino.cpp)
  target_link_libraries(vit_deploy PRIVATE openvino::runtime)
else()
  target_sources(vit_deploy PRIVATE src/without_openvino.cpp)
endif()

add_executable(vit-predict tools/vit_predict.cpp)
target_link_libraries(vit-predict PRIVATE vit_deploy)
set_target_properties(vit-predict PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# The baseline of benchmarks/embedding.py.
add_executable(bare-session EXCLUDE_FROM_ALL tools/bare_session.cpp)
target_compile_features(bare-session PRIVATE cxx_std_17)
target_link_libraries(bare-session PRIVATE OnnxRuntime::OnnxRuntime)

if(VIT_DEPLOY_TESTS)
  add_executable(vit-checks tests/checks.cpp)
  target_include_directories(vit-checks PRIVATE src)
  target_link_libraries(vit-checks PRIVATE vit_deploy opencv_imgcodecs opencv_imgproc)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/vit_deploy)
write_basic_package_version_file(vit_deployConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(vit_deployConfig.cmake.in vit_deployConfig.cmake @ONLY)
install(TARGETS vit_deploy EXPORT vit_deployTargets)
install(TARGETS vit-predict)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT vit_deployTargets NAMESPACE vit_deploy:: DESTINATION ${package_folder})
install(DIRECTORY cmake/ DESTINATION ${package_folder})
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/vit_deployConfig.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/vit_deployConfigVersion.cmake
  DESTINATION ${package_folder})
