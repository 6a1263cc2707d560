find_package(cereal REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq cppzmq)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

add_library(congru_comm STATIC
  client/dense_copies.cc client/exchange.cc client/fetch.cc client/gradient_sender.cc client/pulls.cc client/pushes.cc
  client/remote_parameters.cc client/row_routing.cc
  messages/codec.cc messages/ranges.cc messages/tree_sum.cc messages/wire.cc
  net/addresses.cc net/endpoint.cc net/gate.cc net/links.cc net/loans.cc net/secret.cc net/shared_heap.cc
  net/socket_tuning.cc net/sockets.cc)
target_link_libraries(congru_comm PUBLIC congru_saves PRIVATE cereal::cereal PkgConfig::sodium PkgConfig::zeromq)
target_compile_definitions(congru_comm PRIVATE CEREAL_THREAD_SAFE=1)

if(TARGET congru_cuda_device)
  add_subdirectory(nccl)
endif()
