find_package(tomlplusplus REQUIRED)

add_library(congru_job STATIC
  model_info.cc cluster_tables.cc host_file.cc hosts.cc job_file.cc keys.cc kind_rules.cc layout.cc listen.cc
  saved_pieces.cc settings.cc task_id.cc this_host.cc values.cc)
target_link_libraries(congru_job PUBLIC congru_ops PRIVATE tomlplusplus::tomlplusplus)
