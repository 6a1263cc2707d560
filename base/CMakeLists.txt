find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(congru_base STATIC
  checksum.cc console.cc file.cc host_limits.cc line_reader.cc peak_memory.cc process.cc signals.cc temporary_files.cc
  temporary_folder.cc text_reader.cc version.cc wording.cc)
target_link_libraries(congru_base PUBLIC congru_options PRIVATE ICU::uc PkgConfig::xxhash ZLIB::ZLIB)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS "CONGRU_VERSION=\"${PROJECT_VERSION}\"")
