cmake_minimum_required(VERSION 3.20)
project(train LANGUAGES CXX)

find_package(TorchMydev REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE TorchMydev::torch_mydev)
