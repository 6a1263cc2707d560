find_package(benchmark REQUIRED)
find_package(GTest REQUIRED)
find_package(Python3 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq cppzmq)
include(GoogleTest)

add_library(congru_test_support STATIC
  cluster/simulation.cc support/devices.cc support/grid.cc support/kind_jobs.cc support/program.cc support/sandbox.cc)
target_link_libraries(congru_test_support
  PUBLIC congru_launch congru_store_client GTest::gtest PRIVATE hwy::hwy nlohmann_json::nlohmann_json)
set_source_files_properties(support/devices.cc PROPERTIES
  COMPILE_DEFINITIONS "CONGRU_UNBUILT_TARGETS=${CONGRU_UNBUILT_TARGETS}")

# Tests find their data beside themselves, so that gpu-check can pack both for another host.
add_custom_target(congru_test_data
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/pytorch test-data
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/formats/1 test-data/formats/1
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/formats/2 test-data/formats/2
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/formats/3 test-data/formats/3
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/docs test-data/docs
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR})

function(congru_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE congru_test_support GTest::gtest_main)
  # Tests run for less time than it would take to optimize them fully.
  target_compile_options(${name} PRIVATE -O1)
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

set(kernel_tests
  ops/bfloat16_test.cc ops/capabilities_test.cc ops/copies_test.cc ops/discovery_test.cc ops/dropout_test.cc
  ops/gru_test.cc ops/product_test.cc ops/row_index_test.cc ops/safetensors_test.cc ops/sequence_test.cc ops/softmax_test.cc
  ops/tensor_test.cc ops/thread_pool_test.cc ops/update_test.cc)
# For another processor, the tests run under qemu, which is too slow for any but these.
if(CMAKE_CROSSCOMPILING)
  add_executable(congru_kernel_tests ${kernel_tests} support/devices.cc support/grid.cc support/sandbox.cc)
  target_link_libraries(congru_kernel_tests PRIVATE congru_job hwy::hwy GTest::gtest_main)
  target_compile_options(congru_kernel_tests PRIVATE -O1)
  return()
endif()

congru_test_program(congru_tests
  cluster/devices_test.cc cluster/failures_test.cc cluster/faults_test.cc cluster/manual_launcher_test.cc
  cluster/prefetch_test.cc cluster/program_faults_test.cc cluster/script_faults_test.cc cluster/pytorch_test.cc cluster/same_bits_test.cc
  cluster/best_weights_test.cc cluster/kinds_test.cc cluster/simulation_test.cc gpu/agreement_test.cc
  gpu/full_size_test.cc
  comm/codec_test.cc comm/layout_test.cc comm/links_test.cc comm/loans_test.cc comm/nccl_test.cc comm/endpoint_test.cc
  comm/remote_parameters_test.cc comm/wire_test.cc cluster/traffic_test.cc
  launch/commands_test.cc launch/job_file_test.cc launch/launchers_test.cc launch/manifest_test.cc
  launch/defaults_test.cc launch/plan_test.cc launch/predict_input_test.cc
  launch/bench_test.cc launch/kind_commands_test.cc launch/predictor_test.cc launch/trace_test.cc
  launch/reader_test.cc launch/scoring_test.cc launch/starting_test.cc
  ${kernel_tests}
  saves/checkpoints_test.cc saves/deltas_test.cc saves/lease_test.cc saves/shard_file_test.cc
  scheduler/placement_property_test.cc scheduler/slices_test.cc
  formats/formats_test.cc launch/reference_test.cc server/id_map_test.cc server/server_test.cc server/snapshot_test.cc server/stored_rows_test.cc
  store/loop_test.cc store/store_test.cc launch/signals_test.cc
  data/batches_test.cc data/corpus_test.cc models/decoding_test.cc data/examples_test.cc data/holdout_test.cc
  worker/replicas_test.cc data/sessions_test.cc data/subwords_test.cc data/tables_test.cc
  models/tape_test.cc data/times_test.cc)
target_link_libraries(congru_tests
  PRIVATE congru::congru nlohmann_json::nlohmann_json PkgConfig::zeromq ZLIB::ZLIB)
add_dependencies(congru_tests congru congru-factorize congru_ranks congru_released_example congru_test_data)

# As it was released, against today's header.
add_executable(congru_released_example formats/1/program/factorize.cc)
target_link_libraries(congru_released_example PRIVATE congru::congru congru_options)

add_executable(congru_ranks store/loop_ranks.cc store/ranks.cc store/saving_ranks.cc)
target_link_libraries(congru_ranks PRIVATE congru::congru congru_options GTest::gtest_main)
target_compile_options(congru_ranks PRIVATE -O1)

# The program with one more kind: the tagger, exactly as docs/extending.md gives it.
set(manual ${PROJECT_SOURCE_DIR}/docs/extending.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} page)
string(REGEX MATCH "```cpp\n(// models/tagger/tagger.cc[^`]*)```" found "${page}")
set(tagger "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT tagger.cc CONTENT "@tagger@" @ONLY)
add_executable(congru_with_tagger ${PROJECT_SOURCE_DIR}/launch/main.cc ${CMAKE_CURRENT_BINARY_DIR}/tagger.cc)
get_target_property(kinds congru_models CONGRU_KINDS)
congru_list_kinds(congru_with_tagger ${kinds} tagger)
target_link_libraries(congru_with_tagger PRIVATE congru_launch)

congru_test_program(congru_allocation_tests models/allocation_test.cc)

find_library(SYSTEM_BLAS blas REQUIRED)
# What can be checked of the CUDA back end without a GPU.
congru_test_program(congru_cuda_host_tests ops/blas_arguments_test.cc)
target_link_libraries(congru_cuda_host_tests PRIVATE ${SYSTEM_BLAS})
if(TARGET congru_cuda_host)
  target_sources(congru_cuda_host_tests PRIVATE ops/cudnn_descriptors_test.cc)
  target_link_libraries(congru_cuda_host_tests PRIVATE congru_cuda_host)
endif()

# The emulator needs NVIDIA's headers, and GCC's instrumentation of loads and stores.
if(TARGET congru_cuda AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_subdirectory(emulator)
  add_subdirectory(gpu)
endif()

add_executable(congru_bench
  bench/kernels_bench.cc bench/placement_bench.cc bench/scheduler_bench.cc bench/wire_bench.cc)
target_link_libraries(congru_bench PRIVATE congru_test_support benchmark::benchmark_main PkgConfig::zeromq)

function(congru_python_test name file)
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT CONGRU=$<TARGET_FILE:congru>)
endfunction()

# Each file makes hosts of its own, and is skipped where it cannot.
foreach(system kubernetes mpich nfs open_mpi slurm ssh storage)
  congru_python_test(Hosts.${system} hosts/${system}_test.py)
  set_tests_properties(Hosts.${system} PROPERTIES COST 500 TIMEOUT 1500)
endforeach()
if(TARGET congru_cuda)
  congru_python_test(MachineCode gpu/machine_code_test.py)
endif()
congru_python_test(Folders folders_test.py)
congru_python_test(Tagger models/tagger_test.py)
congru_python_test(TensorBoard launch/tensorboard_test.py)
# A user's project is not built with sanitizers, and cannot load a library that is.
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
  congru_python_test(Installed install/install_test.py)
  if(CONGRU_PYTHON)
    # bazel-free-scripts/test installs this Python.
    set(Python3_EXECUTABLE ${PROJECT_BINARY_DIR}/torch/bin/python)
    set(tests_of_the_package Manual)
    foreach(part arrow batches cluster device example folders gpu habits journal large_tables launch loop models neighbour optimizer
        parity parquet porting prefetch progress restore saved serve tables tables_only weight)
      congru_python_test(Python.${part} python/${part}_test.py)
      list(APPEND tests_of_the_package Python.${part})
    endforeach()
    congru_python_test(Python.site_packages install/site_packages_test.py)
    list(APPEND tests_of_the_package Python.site_packages)
  endif()
  congru_python_test(Manual manual_test.py)
  set_property(TEST ${tests_of_the_package} APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

add_subdirectory(fuzz)
