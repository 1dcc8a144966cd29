cmake_minimum_required(VERSION 3.20)
project(train LANGUAGES CXX)

find_package(TorchMydev REQUIRED)
foreach(program train own_op)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE TorchMydev::torch_mydev)
endforeach()
