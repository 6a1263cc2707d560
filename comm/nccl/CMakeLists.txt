# The one loadable module: the CUDA device, and NCCL over it.
add_library(congru_cuda MODULE module.cc nccl_collective.cc)
target_include_directories(congru_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(congru_cuda PRIVATE congru_cuda_device ${NCCL_LIBRARY})
target_link_options(congru_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(congru_cuda PROPERTIES LINKER_LANGUAGE CXX)
