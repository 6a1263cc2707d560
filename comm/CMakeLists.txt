find_package(cereal REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq cppzmq)

add_library(congru_comm STATIC
  blueprint.cc codec.cc heartbeats.cc layout.cc remote_parameters.cc saved_pieces.cc sockets.cc task_id.cc wording.cc)
target_link_libraries(congru_comm PUBLIC congru_ops PRIVATE cereal::cereal PkgConfig::zeromq)
target_compile_definitions(congru_comm PRIVATE CEREAL_THREAD_SAFE=1)

if(TARGET congru_cuda_device)
  add_subdirectory(nccl)
endif()
