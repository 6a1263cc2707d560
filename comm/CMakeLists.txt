find_package(cereal REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq cppzmq)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

add_library(congru_comm STATIC
  addresses.cc codec.cc endpoint.cc gate.cc gradient_sender.cc links.cc pushes.cc ranges.cc
  remote_parameters.cc row_routing.cc secret.cc socket_tuning.cc sockets.cc tree_sum.cc wire.cc)
target_link_libraries(congru_comm PUBLIC congru_job PRIVATE cereal::cereal PkgConfig::sodium PkgConfig::zeromq)
target_compile_definitions(congru_comm PRIVATE CEREAL_THREAD_SAFE=1)

if(TARGET congru_cuda_device)
  add_subdirectory(nccl)
endif()
