# Apart from the shared library, so that tests can reach what that does not export.
add_library(congru_store_client STATIC
  call_queue.cc caught_signals.cc rank_parameters.cc reading.cc store_arguments.cc store_client.cc store_connection.cc)
target_link_libraries(congru_store_client PUBLIC congru_runtime)

# What the installed headers declare. The Python module has it too.
add_library(congru_interface OBJECT predictor.cc saved_model.cc store.cc)
target_link_libraries(congru_interface PUBLIC congru_store_client)

# Shared, so that a user's program needs none of the libraries behind it to build.
add_library(congru_library SHARED)
target_link_libraries(congru_library PRIVATE congru_interface)
target_include_directories(congru_library INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(congru_library INTERFACE cxx_std_20)
target_link_options(congru_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed)
# Raise SOVERSION when a struct of the headers changes, so that a program must be built again to load it.
set_target_properties(congru_library PROPERTIES
  OUTPUT_NAME congru EXPORT_NAME congru VERSION ${PROJECT_VERSION} SOVERSION 2)
add_library(congru::congru ALIAS congru_library)

if(TARGET congru_cuda)
  add_dependencies(congru_library congru_cuda)
endif()
