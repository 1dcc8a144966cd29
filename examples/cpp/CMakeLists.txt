cmake_minimum_required(VERSION 3.20)
project(train LANGUAGES CXX)

find_package(TorchMydev REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE TorchMydev::device)

# This target adds the backend's headers, and Abseil.
add_executable(own_op own_op.cpp)
target_link_libraries(own_op PRIVATE TorchMydev::torch_mydev)
