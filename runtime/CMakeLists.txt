find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

add_library(congru_runtime STATIC
  task_roles.cc contact_files.cc descendants.cc task_devices.cc in_process.cc plans.cc preparation.cc rank_process.cc timeline_outbox.cc
  run_folder.cc starting_model.cc task.cc task_process.cc training_run.cc
  prediction/answer_json.cc prediction/fixed_parameters.cc prediction/input_form.cc
  prediction/neighbours.cc prediction/request_source.cc
  prediction/shared_model.cc prediction/table_sources.cc prediction/table_writer.cc prediction/trained_model.cc
  reports/bottleneck.cc reports/metrics.cc reports/program_reporter.cc reports/progress.cc reports/reporter.cc
  reports/score_formatter.cc reports/slow_ranks.cc reports/tensorboard.cc reports/trace.cc)
target_include_directories(congru_runtime SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(congru_runtime
  PUBLIC congru_scheduler congru_server congru_worker
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::isal)
