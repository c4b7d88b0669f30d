# What the library links to, for its own build and for projects that use it.
find_package(OpenCV REQUIRED COMPONENTS core imgcodecs imgproc)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)

# ONNX Runtime's own CMake package misses its headers, so look for the files themselves:
# Microsoft's tarballs have them in include/, conda-forge in include/onnxruntime/core/session/.
if(NOT TARGET OnnxRuntime::OnnxRuntime)
  if(ONNXRUNTIME_ROOT)
    set(_vit_deploy_where
      PATHS ${ONNXRUNTIME_ROOT}/include ${ONNXRUNTIME_ROOT}/lib ${ONNXRUNTIME_ROOT}/lib64
      NO_DEFAULT_PATH)
  endif()
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h ${_vit_deploy_where}
    PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_library(ONNXRUNTIME_LIBRARY onnxruntime ${_vit_deploy_where})
  if(NOT ONNXRUNTIME_INCLUDE_DIR OR NOT ONNXRUNTIME_LIBRARY)
    message(FATAL_ERROR "ONNX Runtime was not found. Set ONNXRUNTIME_ROOT to its unpacked tarball, "
      "or add a conda environment with onnxruntime-cpp to CMAKE_PREFIX_PATH.")
  endif()
  get_filename_component(_vit_deploy_folder ${ONNXRUNTIME_LIBRARY} DIRECTORY)
  add_library(OnnxRuntime::OnnxRuntime UNKNOWN IMPORTED)
  set_target_properties(OnnxRuntime::OnnxRuntime PROPERTIES
    IMPORTED_LOCATION ${ONNXRUNTIME_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${ONNXRUNTIME_INCLUDE_DIR}
    # conda-forge's libraries need the newer libstdc++ that lies beside them.
    INTERFACE_LINK_DIRECTORIES ${_vit_deploy_folder})
endif()

if(VIT_DEPLOY_HAS_OPENVINO)
  find_package(OpenVINO REQUIRED COMPONENTS Runtime
    PATHS ${OPENVINO_ROOT} PATH_SUFFIXES cmake runtime/cmake NO_DEFAULT_PATH)
endif()
