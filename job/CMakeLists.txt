find_package(tomlplusplus REQUIRED)

add_library(congru_job STATIC
  cluster_tables.cc data_keys.cc doubts.cc earlier_run.cc host_file.cc hosts.cc job_file.cc keys.cc kind_rules.cc
  layout.cc listen.cc model_info.cc settings.cc stored_job.cc table_cut.cc task_id.cc this_host.cc values.cc
  vectors_file.cc)
target_link_libraries(congru_job PUBLIC congru_ops PRIVATE tomlplusplus::tomlplusplus)
