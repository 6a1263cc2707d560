find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources do not compile as one.
set(CMAKE_UNITY_BUILD OFF)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
  data_bindings.cc lookup.cc lookup_bindings.cc module.cc predictor_bindings.cc saved_bindings.cc store_bindings.cc
  tensors.cc watched_arrays.cc)
target_link_libraries(_core PRIVATE congru_interface)
add_dependencies(_core congru)
get_target_property(unity congru_interface UNITY_BUILD)
set_target_properties(_core PROPERTIES UNITY_BUILD ${unity})
# PyTorch has its own copies of some of the same libraries, which must not take the place of ours.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
# With an RPATH and no RUNPATH, conda's Python gives it conda's newer C++ library, which conda's PyTorch needs.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)

# Where pip puts NVIDIA's libraries, seen from the package: the folders of CUDA 13, of CUDA 12, and of both.
set(nvidia_wheels cu13 cublas cuda_runtime cudnn nccl)
list(TRANSFORM nvidia_wheels REPLACE ".+" "$ORIGIN/../nvidia/\\0/lib")

if(SKBUILD)
  set_target_properties(_core congru PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS _core congru DESTINATION congru)
  if(TARGET congru_cuda)
    set_target_properties(congru_cuda PROPERTIES INSTALL_RPATH "${nvidia_wheels}" INSTALL_RPATH_USE_LINK_PATH ON)
    # A process has one copy of each library, so it must be PyTorch's. As there, an RPATH precedes LD_LIBRARY_PATH.
    target_link_options(congru_cuda PRIVATE LINKER:--disable-new-dtags)
    install(TARGETS congru_cuda DESTINATION congru)
  endif()
  if(TARGET congru_arrow)
    set_target_properties(congru_arrow PROPERTIES INSTALL_RPATH $ORIGIN/../pyarrow)
    install(TARGETS congru_arrow DESTINATION congru)
  endif()
  return()
endif()

# With build/python in PYTHONPATH, the package runs from the checkout.
set(package ${PROJECT_BINARY_DIR}/python/congru)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH "$ORIGIN;$ORIGIN/../..")
if(TARGET congru_cuda)
  # So a copy of the package, with the module in it, finds what a wheel does.
  set_property(TARGET congru_cuda APPEND PROPERTY BUILD_RPATH ${nvidia_wheels})
endif()
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/congru ${package}/congru SYMBOLIC)
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/congru congru/*.py)
foreach(source ${sources} data torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/congru/${source} ${package}/${source} SYMBOLIC)
endforeach()
