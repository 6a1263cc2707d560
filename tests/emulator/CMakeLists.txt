# Emulated GPUs. With build/emulated on LD_LIBRARY_PATH, the real program loads these in place of its CUDA
# module and of NVIDIA's driver. Nothing here is installed.
find_package(Boost REQUIRED COMPONENTS context)
find_package(CUDAToolkit REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
option(CONGRU_GPU_COVERAGE "Count the lines of the CUDA module that run on emulated GPUs" OFF)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)

add_library(congru_emulator SHARED
  block_runner.cc cluster.cc cublas.cc cudnn_objects.cc cudnn_rnn.cc exchange.cc kernels.cc machine.cc memory.cc nccl.cc
  numbers.cc nvml.cc occupancy.cc reference_gru.cc runtime.cc settings.cc streams.cc)
target_include_directories(congru_emulator SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_link_libraries(congru_emulator
  PUBLIC congru_options PRIVATE Boost::context PkgConfig::xxhash ${SYSTEM_BLAS} ${CMAKE_DL_LIBS})
target_compile_options(congru_emulator PRIVATE -fno-semantic-interposition)
target_link_options(congru_emulator PRIVATE LINKER:-Bsymbolic-functions)
foreach(name libcuda.so.1 libnvidia-ml.so.1)
  add_custom_command(TARGET congru_emulator POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:congru_emulator> ${name}
    WORKING_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endforeach()

# Has the host compiler take these .cu files. See kernel_language.h.
function(congru_emulate_kernels)
  set(options -include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel_language.h -Wno-unknown-pragmas -fno-plt
    -fno-sanitize=address -fsanitize=kernel-address,alignment -fsanitize-recover=kernel-address
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
endfunction()

# The real module's own sources.
foreach(target congru_cuda_host congru_cuda_device congru_cuda)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(own ${target} SOURCES)
  list(TRANSFORM own PREPEND ${folder}/)
  list(APPEND sources ${own})
endforeach()
add_library(congru_emulated_module MODULE ${sources})
list(FILTER sources INCLUDE REGEX "\\.cu$")
congru_emulate_kernels(${sources})
target_link_libraries(congru_emulated_module PRIVATE congru_emulator congru_ops ${CMAKE_DL_LIBS})
target_link_options(congru_emulated_module PRIVATE LINKER:--no-undefined)
set_target_properties(congru_emulated_module PROPERTIES OUTPUT_NAME congru_cuda)
if(CONGRU_GPU_COVERAGE)
  target_compile_options(congru_emulated_module PRIVATE --coverage -O1)
  target_link_options(congru_emulated_module PRIVATE --coverage)
endif()
