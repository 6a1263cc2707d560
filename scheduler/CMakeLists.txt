add_library(congru_scheduler STATIC
  checkpoints.cc decisions.cc export.cc membership.cc worker_speeds.cc host_registry.cc round.cc scheduler.cc replanner.cc stale_steps.cc schedule.cc
  placement/bounds.cc placement/conflicts.cc placement/constraints.cc placement/gpus.cc placement/memory.cc
  placement/obstacles.cc placement/plan.cc placement/replan.cc placement/search.cc placement/shards.cc
  shard_reports.cc store/crew.cc store/declarations.cc store/store_saves.cc store/store_scheduler.cc store/store_steps.cc)
target_link_libraries(congru_scheduler PUBLIC congru_comm PRIVATE nlohmann_json::nlohmann_json)
