# A user's project. With -DCONGRU_GIT=URL it fetches Congru, and otherwise it finds an installed one.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(CONGRU_GIT)
  include(FetchContent)
  FetchContent_Declare(congru GIT_REPOSITORY ${CONGRU_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(congru)
else()
  find_package(congru 0.1 REQUIRED)
endif()

add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE congru::congru)
