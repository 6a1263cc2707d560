add_library(congru_worker STATIC
  traffic.cc worker.cc
  replicas/mirrored_parameters.cc replicas/reduced_parameters.cc replicas/replica_threads.cc replicas/replicas.cc)
target_link_libraries(congru_worker PUBLIC congru_models)
