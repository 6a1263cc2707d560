cmake_minimum_required(VERSION 3.22)
project(congru VERSION 0.2.0 LANGUAGES CXX)

option(CONGRU_CUDA "Build the CUDA module if CUDA, cuDNN and NCCL are found" ON)
option(CONGRU_PYTHON "Build the Python module, which needs nanobind" OFF)
option(CONGRU_TESTS "Build the tests and benchmarks" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of a file's compile time goes to its headers, so a target's files are compiled several at a time.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 14)
# The program and the library find the CUDA module through their run path.
set(CMAKE_BUILD_RPATH $ORIGIN)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  include(python/system_packages.cmake)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(congru_options INTERFACE)
target_include_directories(congru_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(congru_options INTERFACE fmt::fmt Threads::Threads)
# Without contraction, a formula rounds alike wherever the compiler inlines it.
target_compile_options(congru_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>")
# Inside a project that names no build type, Congru would be some twenty times as slow.
target_compile_options(congru_options INTERFACE "$<$<CONFIG:>:-O3>")
# Marks the formulas that both the processor and GPU kernels call.
target_compile_definitions(congru_options INTERFACE
  "CONGRU_HOST_DEVICE=$<$<COMPILE_LANGUAGE:CUDA>:__host__ __device__>")

add_subdirectory(base)
add_subdirectory(ops)
add_subdirectory(job)
add_subdirectory(saves)
add_subdirectory(comm)
add_subdirectory(data)
add_subdirectory(models)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(scheduler)
add_subdirectory(runtime)
add_subdirectory(library)
add_subdirectory(launch)
if(CONGRU_PYTHON)
  add_subdirectory(python)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(examples)
endif()

if(CONGRU_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
