cmake_minimum_required(VERSION 3.18)
project(classify CXX)

find_package(vit_deploy REQUIRED)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE vit_deploy::vit_deploy)
