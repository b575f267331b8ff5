cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(regroup 0.1 REQUIRED)
add_executable(service main.cpp)
target_link_libraries(service regroup::regroup)

find_package(Catch2 REQUIRED)
add_executable(fault-test fault_test.cpp)
target_link_libraries(fault-test regroup::testing Catch2::Catch2WithMain)
