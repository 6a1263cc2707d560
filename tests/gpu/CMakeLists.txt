# The tests that need emulated GPUs. Their names begin with "Emulated".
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
set(gpu_check ${PROJECT_SOURCE_DIR}/bazel-free-scripts/gpu-check --built ${PROJECT_BINARY_DIR})
add_test(NAME Emulated.GpuCheck COMMAND sh -c "rm -rf report && exec \"$@\"" sh ${gpu_check} --emulated 4 --report report)
set_tests_properties(Emulated.GpuCheck PROPERTIES COST 1000 TIMEOUT 3000)

function(congru_gpu_check_test name python file)
  add_test(NAME Emulated.${name} COMMAND ${python} -B ${PROJECT_SOURCE_DIR}/tests/${file})
  set_tests_properties(Emulated.${name} PROPERTIES
    TIMEOUT 900 ENVIRONMENT "CONGRU=$<TARGET_FILE:congru>;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()
congru_gpu_check_test(GpuCheckWithMocks ${Python3_EXECUTABLE} gpu_check/mocks_test.py)
congru_gpu_check_test(GpuCheckWithFaults ${Python3_EXECUTABLE} gpu_check/faults_test.py)
if(CONGRU_PYTHON AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
  congru_gpu_check_test(GpuCheckPacked ${Python3_EXECUTABLE} gpu_check/archive_test.py)
  # bazel-free-scripts/test installs this Python.
  congru_gpu_check_test(GpuTables ${PROJECT_BINARY_DIR}/torch/bin/python bench/compare_gpu_test.py)
  congru_gpu_check_test(GpuPeer ${PROJECT_BINARY_DIR}/torch/bin/python bench/peer_test.py)
endif()
