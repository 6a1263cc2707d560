add_library(congru_saves STATIC
  checkpoints.cc digest.cc export.cc file_system.cc lease.cc manifest.cc mapped_shard.cc old_formats.cc saved_dense.cc
  saved_folder.cc saved_pieces.cc saved_step.cc saved_table.cc saves_lock.cc schema.cc shard_file.cc top_rows.cc)
target_link_libraries(congru_saves PUBLIC congru_job nlohmann_json::nlohmann_json)
