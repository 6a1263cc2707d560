add_library(congru_scheduler STATIC
  checkpoints.cc export.cc membership.cc round.cc scheduler.cc timetable.cc
  placement/devices.cc placement/shards.cc)
target_link_libraries(congru_scheduler PUBLIC congru_comm PRIVATE nlohmann_json::nlohmann_json)
