# Arrow comes from the system or conda-forge, or else from the pyarrow wheel that the build's Python has.
find_package(Parquet 22 QUIET CONFIG)
find_package(ArrowS3 QUIET CONFIG)
if(TARGET Parquet::parquet_shared AND ARROW_S3 AND NOT SKBUILD)
  set(arrow_libraries Parquet::parquet_shared $<TARGET_NAME_IF_EXISTS:ArrowS3::arrow_s3_shared>)
else()
  find_package(Python QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('pyarrow').submodule_search_locations[0])"
    OUTPUT_VARIABLE of_python OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(CONGRU_PYARROW include/parquet/arrow/reader.h PATHS ${PROJECT_BINARY_DIR}/arrow/pyarrow ${of_python}
    NO_DEFAULT_PATH NO_CACHE)
  if(NOT CONGRU_PYARROW)
    message(STATUS "Apache Arrow is not found, so this build will open neither Parquet nor URLs")
    return()
  endif()
  file(GLOB arrow_libraries ${CONGRU_PYARROW}/libparquet.so.* ${CONGRU_PYARROW}/libarrow.so.*
    ${CONGRU_PYARROW}/libarrow_s3.so.*)
  set(arrow_headers ${CONGRU_PYARROW}/include)
endif()

add_library(congru_arrow MODULE arrow_file.cc arrow_rows.cc file_systems.cc values.cc)
target_include_directories(congru_arrow SYSTEM PRIVATE ${arrow_headers})
target_link_libraries(congru_arrow PRIVATE congru_options ${arrow_libraries})
# The libraries of a wheel have no development links, and must be installed with the module.
set_target_properties(congru_arrow PROPERTIES CONGRU_WHEEL_LIBRARIES "$<$<BOOL:${CONGRU_PYARROW}>:${arrow_libraries}>")
