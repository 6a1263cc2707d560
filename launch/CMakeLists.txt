find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

add_library(congru_launch STATIC
  command_line.cc console.cc temporary_folder.cc this_host.cc version.cc
  bench/built_in_job.cc bench/measurement.cc bench/series.cc
  cluster/agent.cc cluster/allocation.cc cluster/cluster.cc cluster/contact_files.cc cluster/followed_log.cc
  cluster/join.cc cluster/kubernetes.cc cluster/launchers.cc cluster/launches.cc cluster/rank_process.cc
  cluster/task_process.cc cluster/this_machine.cc cluster/venue.cc
  commands/bench.cc commands/devices.cc commands/evaluate.cc commands/init.cc commands/job_arguments.cc
  commands/join.cc commands/manifest.cc commands/plan.cc commands/plan_output.cc commands/predict.cc
  commands/run.cc commands/train.cc
  job/cluster_tables.cc job/example_choices.cc job/host_file.cc job/job_file.cc job/keys.cc job/kind_rules.cc
  job/settings.cc job/suggestion.cc job/text_choices.cc job/values.cc
  library/fixed_parameters.cc library/post.cc library/predictor.cc library/store_arguments.cc
  library/store_client.cc library/trained_model.cc
  run/assembly.cc run/bottleneck.cc run/equipment.cc run/in_process.cc run/metrics.cc run/peak_memory.cc
  run/plans.cc run/preparation.cc run/process.cc run/progress.cc run/recorder.cc run/reporter.cc
  run/run_folder.cc run/scorecard.cc run/signals.cc run/task.cc run/tensorboard.cc run/trace.cc)
# For <congru/predictor.h>.
target_include_directories(congru_launch INTERFACE library)
target_include_directories(congru_launch SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(congru_launch
  PUBLIC congru_scheduler congru_server congru_worker
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::isal tomlplusplus::tomlplusplus)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS "CONGRU_VERSION=\"${PROJECT_VERSION}\"")

add_executable(congru main.cc)
target_link_libraries(congru PRIVATE congru_launch)
set_target_properties(congru PROPERTIES EXPORT_NAME program)
add_executable(congru::program ALIAS congru)

# Shared, so that a user's program needs none of the libraries behind it to build.
add_library(congru_library SHARED library/predictor.cc library/store.cc)
target_link_libraries(congru_library PRIVATE congru_launch)
target_include_directories(congru_library INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/library> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(congru_library INTERFACE cxx_std_20)
target_link_options(congru_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/library/exports.map LINKER:--as-needed)
set_target_properties(congru_library PROPERTIES
  OUTPUT_NAME congru EXPORT_NAME congru VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_library(congru::congru ALIAS congru_library)

if(TARGET congru_cuda)
  add_dependencies(congru congru_cuda)
  add_dependencies(congru_library congru_cuda)
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_executable(congru-factorize examples/factorize.cc)
  target_link_libraries(congru-factorize PRIVATE congru::congru congru_options)
  include(install.cmake)
endif()
