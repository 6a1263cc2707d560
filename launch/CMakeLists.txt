find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

add_library(congru_launch STATIC
  command_line.cc console.cc temporary_folder.cc this_host.cc version.cc
  bench/built_in_job.cc bench/measurement.cc bench/series.cc
  cluster/agent.cc cluster/allocation.cc cluster/cluster.cc cluster/contact_files.cc cluster/join.cc
  cluster/kubernetes.cc cluster/launchers.cc cluster/launches.cc cluster/task_process.cc cluster/this_machine.cc
  cluster/venue.cc
  commands/bench.cc commands/devices.cc commands/evaluate.cc commands/init.cc commands/job_arguments.cc commands/join.cc
  commands/manifest.cc commands/plan.cc commands/plan_output.cc commands/predict.cc commands/train.cc
  job/cluster_tables.cc job/example_choices.cc job/host_file.cc job/job_file.cc job/keys.cc job/kind_rules.cc
  job/settings.cc job/suggestion.cc job/text_choices.cc job/values.cc
  library/fixed_parameters.cc library/predictor.cc library/trained_model.cc
  run/assembly.cc run/equipment.cc run/in_process.cc run/metrics.cc run/plans.cc run/preparation.cc run/process.cc
  run/progress.cc run/run_folder.cc run/scorecard.cc run/signals.cc run/task.cc
  run/bottleneck.cc run/peak_memory.cc run/recorder.cc run/reporter.cc run/trace.cc)
# For <congru/predictor.h>.
target_include_directories(congru_launch INTERFACE library)
target_link_libraries(congru_launch
  PUBLIC congru_scheduler congru_server congru_worker
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS "CONGRU_VERSION=\"${PROJECT_VERSION}\"")

add_executable(congru main.cc)
target_link_libraries(congru PRIVATE congru_launch)
if(TARGET congru_cuda)
  add_dependencies(congru congru_cuda)
endif()
