find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(congru_base STATIC
  arrow_module.cc checksum.cc console.cc file.cc file_bytes.cc host_limits.cc line_reader.cc peak_memory.cc process.cc
  scan_progress.cc signals.cc temporary_files.cc temporary_folder.cc text_reader.cc version.cc wording.cc)
# Where the library has it, this one chooses the processor's widest vectors.
include(CheckLibraryExists)
check_library_exists("${xxhash_LINK_LIBRARIES}" XXH3_64bits_update_dispatch "" CONGRU_XXHASH_DISPATCHES)
if(CONGRU_XXHASH_DISPATCHES)
  target_compile_definitions(congru_base PRIVATE
    XXH3_64bits=XXH3_64bits_dispatch XXH3_64bits_update=XXH3_64bits_update_dispatch)
endif()
target_link_libraries(congru_base PUBLIC congru_options PRIVATE ICU::uc PkgConfig::xxhash ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS "CONGRU_VERSION=\"${PROJECT_VERSION}\"")
