add_library(congru_server STATIC
  assignments.cc id_map.cc id_table.cc local_parameters.cc row_draws.cc server.cc shard.cc shard_files.cc shard_save.cc
  snapshot.cc starting_weights.cc stream_sum.cc sums.cc)
target_link_libraries(congru_server PUBLIC congru_comm)
