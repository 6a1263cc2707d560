add_executable(congru-factorize factorize.cc)
target_link_libraries(congru-factorize PRIVATE congru::congru congru_options)
