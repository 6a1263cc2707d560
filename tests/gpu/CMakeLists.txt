# The tests that need emulated GPUs. All their names begin with "Emulated".
set(on_emulated_gpus LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulated)

add_executable(congru_emulated_tests
  counts_test.cc emulator_test.cc library_test.cc sample_kernels.cu start_test.cc training_test.cc)
congru_emulate_kernels(sample_kernels.cu)
target_link_libraries(congru_emulated_tests PRIVATE congru_test_support congru::congru congru_emulator GTest::gtest_main)
target_compile_options(congru_emulated_tests PRIVATE -O1)
add_dependencies(congru_emulated_tests congru congru_emulated_module)
gtest_discover_tests(congru_emulated_tests TEST_PREFIX Emulated. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
  DISCOVERY_TIMEOUT 60 PROPERTIES ENVIRONMENT_MODIFICATION ${on_emulated_gpus})

# All that a real GPU gets. It is many tests in one, so it has more time than others.
add_test(NAME Emulated.GpuCheck COMMAND ${PROJECT_SOURCE_DIR}/bazel-free-scripts/gpu-check --built ${PROJECT_BINARY_DIR})
add_test(NAME Emulated.Fortunes COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/fortunes_test.py)
set_tests_properties(Emulated.GpuCheck Emulated.Fortunes PROPERTIES
  COST 1000 TIMEOUT 3000
  ENVIRONMENT_MODIFICATION ${on_emulated_gpus} ENVIRONMENT "CONGRU_EMULATOR=gpus=4;CONGRU=$<TARGET_FILE:congru>")
# GPUs without clusters run this job with cuDNN and graphs, which the small jobs of GpuCheck do not reach.
set_tests_properties(Emulated.Fortunes PROPERTIES
  SKIP_RETURN_CODE 77 ENVIRONMENT "CONGRU_EMULATOR=gpus=4 architecture=80;CONGRU=$<TARGET_FILE:congru>")
