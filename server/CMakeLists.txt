add_library(congru_server STATIC
  answers.cc array_rows.cc assignments.cc dense_pieces.cc frozen_rows.cc hashed_rows.cc id_map.cc local_parameters.cc
  pages.cc read_ahead.cc row_cache.cc row_changes.cc row_draws.cc row_file.cc stored_rows.cc tables.cc
  server.cc shard.cc shard_files.cc shard_save.cc snapshot.cc sorted_records.cc starting_weights.cc stream_sum.cc sums.cc waiting_pulls.cc)
target_link_libraries(congru_server PUBLIC congru_comm)
