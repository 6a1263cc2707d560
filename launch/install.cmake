# `cmake --install`, find_package(congru), and the .deb that `cpack` makes.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH from_program_to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(congru PROPERTIES
  INSTALL_RPATH "$ORIGIN/${from_program_to_libraries};$ORIGIN/${from_program_to_libraries}/congru")
set_target_properties(congru_library PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/congru")
# Libraries that were installed into the build folder, because the system's are too old, go along.
foreach(library fmt::fmt hwy::hwy)
  get_target_property(file ${library} LOCATION)
  cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${file} NORMALIZE is_private)
  if(is_private)
    install(IMPORTED_RUNTIME_ARTIFACTS ${library} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/congru)
  endif()
endforeach()
install(TARGETS congru congru_library EXPORT congru)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/library/congru TYPE INCLUDE)
if(TARGET congru_cuda)
  # NVIDIA's libraries are looked for where the build found them, after LD_LIBRARY_PATH.
  set_target_properties(congru_cuda PROPERTIES INSTALL_RPATH $ORIGIN/congru INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS congru_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(TARGET congru_arrow)
  set_target_properties(congru_arrow PROPERTIES INSTALL_RPATH $ORIGIN/congru INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS congru_arrow LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(FILES $<TARGET_GENEX_EVAL:congru_arrow,$<TARGET_PROPERTY:congru_arrow,CONGRU_WHEEL_LIBRARIES>>
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/congru)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/congru)
install(EXPORT congru NAMESPACE congru:: FILE congru-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(congru-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/congru-config-version.cmake DESTINATION ${package_folder})

add_custom_command(TARGET congru POST_BUILD COMMAND congru completion > congru.bash)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/congru.bash
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME congru)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN CMakeLists.txt EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Congru's developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains GRU models, and serves your own, with parameter servers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, openssh-client")
include(CPack)
