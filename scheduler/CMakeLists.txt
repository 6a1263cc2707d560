pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

add_library(congru_scheduler STATIC
  checkpoint_writer.cc coordinator.cc dispatcher.cc host_registry.cc membership.cc replanner.cc
  rank_setup.cc shard_reports.cc steps.cc worker_speeds.cc
  placement/bounds.cc placement/conflicts.cc placement/constraints.cc placement/gpus.cc placement/memory.cc
  placement/obstacles.cc placement/plan.cc placement/replan.cc placement/search.cc
  program/calls.cc program/collective_calls.cc program/declarations.cc program/ending.cc program/folder_check.cc
  program/journal.cc program/journal_record.cc program/loop.cc program/recovery.cc program/same_run.cc
  program/saves.cc program/store_record.cc program/update_counts.cc program/user_program.cc
  training/export.cc training/schedule.cc training/training.cc)
target_link_libraries(congru_scheduler PUBLIC congru_comm PRIVATE nlohmann_json::nlohmann_json PkgConfig::sodium)
