# Builds the CUDA device, or leaves the reason why not in CONGRU_WHY_NO_CUDA for the program to report.
macro(without_cuda reason)
  message(STATUS "Building without CUDA: ${reason}")
  set(CONGRU_WHY_NO_CUDA "${reason}" PARENT_SCOPE)
  return()
endmacro()

if(NOT CONGRU_CUDA)
  without_cuda("CONGRU_CUDA was off")
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  without_cuda("no CUDA toolkit of version 12 or later was found")
endif()

# NVIDIA's Python packages ship only the versioned names.
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(CUDNN_INCLUDE_DIR cudnn_adv.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDNN_LIBRARY OR NOT CUDNN_INCLUDE_DIR)
  without_cuda("cuDNN 9 was not found")
endif()

find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT NCCL_LIBRARY OR NOT NCCL_INCLUDE_DIR)
  without_cuda("NCCL was not found")
endif()

include(CheckLanguage)
set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  without_cuda("nvcc does not work with this C++ compiler")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # Later GPUs compile the last one's PTX when they load it.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
# CMake before 3.25.2 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# The part that works without a driver, and so can be tested anywhere.
add_library(congru_cuda_host STATIC check.cc descriptors.cc)
target_include_directories(congru_cuda_host SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR})
target_link_libraries(congru_cuda_host PUBLIC congru_ops CUDA::cudart CUDA::cublas ${CUDNN_LIBRARY})

set(kernels copies.cu elementwise.cu losses.cu recurrence.cu rows.cu softmax.cu)
add_library(congru_cuda_device STATIC
  cuda_device.cc fast_paths.cc graphs.cc gru.cc long_sequences.cc output_layer.cc persistent_gru.cc products.cc
  queue.cc staging.cc stream.cc survey.cc topology.cc ${kernels})
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Exact division would lengthen every time step, and take registers that the weights need.
set_source_files_properties(recurrence.cu PROPERTIES COMPILE_OPTIONS -prec-div=false)
target_link_libraries(congru_cuda_device PUBLIC congru_cuda_host PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(congru_cuda_device PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_compile_options(congru_cuda_device PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--extended-lambda;-ftz=true;-Xcompiler=-Wall,-Wextra>")
