find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)

add_library(congru_launch STATIC
  command_line.cc options.cc
  bench/built_in_job.cc bench/links.cc bench/measurement.cc bench/series.cc
  cluster/agent.cc cluster/allocation.cc cluster/cluster.cc cluster/followed_log.cc cluster/join.cc
  cluster/launchers.cc cluster/launches.cc cluster/this_machine.cc cluster/job_runner.cc cluster/uploads.cc
  commands/bench.cc commands/devices.cc commands/evaluate.cc commands/init.cc commands/job_arguments.cc
  commands/join.cc commands/manifest.cc commands/plan.cc commands/plan_output.cc commands/predict.cc
  commands/export.cc commands/inspect.cc commands/run.cc commands/serve.cc commands/similar.cc commands/train.cc
  init/suggestion.cc
  kubernetes/deployment.cc kubernetes/objects.cc kubernetes/pods.cc
  serve/batcher.cc serve/followed_model.cc serve/http_server.cc serve/requests.cc serve/service.cc)
# Beast is slow to compile, and only this file needs it.
set_source_files_properties(serve/http_server.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(congru_launch PUBLIC congru_runtime PRIVATE Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(congru main.cc)
target_link_libraries(congru PRIVATE congru_launch)
set_target_properties(congru PROPERTIES EXPORT_NAME program)
add_executable(congru::program ALIAS congru)

if(TARGET congru_cuda)
  add_dependencies(congru congru_cuda)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(install.cmake)
endif()
