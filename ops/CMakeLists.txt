if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(processor arm)
else()
  set(processor x86)
endif()

add_library(congru_ops STATIC
  attention.cc bags.cc capabilities.cc check_values.cc copying_collective.cc dense.cc devices.cc
  gru_check.cc known_answers.cc linear.cc optimizer.cc pooler.cc row_index.cc row_sparse.cc safetensors.cc
  softmax.cc tensor.cc
  cpu/cpu_device.cc cpu/fixed_weights.cc cpu/gru.cc cpu/kernels.cc cpu/multiplier.cc cpu/thread_pool.cc
  cpu/token_products.cc
  cpu/bfloat16_product.cc cpu/bfloat16_${processor}.cc cpu/denormals_${processor}.cc)
target_link_libraries(congru_ops
  PUBLIC congru_base
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# SVE vectors cannot be members of the formulas' structs; Highway's other targets would only add build time.
set(unbuilt "(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
set_source_files_properties(cpu/kernels.cc PROPERTIES COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=${unbuilt}")
# With sanitizers, clang takes over ten minutes on the kernels, which read no input.
if(CONGRU_FUZZ)
  set_source_files_properties(cpu/kernels.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()
set(CONGRU_UNBUILT_TARGETS "${unbuilt}" PARENT_SCOPE)

add_subdirectory(cuda)
set_source_files_properties(devices.cc PROPERTIES
  COMPILE_DEFINITIONS "CONGRU_WHY_NO_CUDA=\"${CONGRU_WHY_NO_CUDA}\"")
