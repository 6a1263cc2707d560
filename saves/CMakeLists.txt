add_library(congru_saves STATIC checkpoints.cc old_formats.cc saved_pieces.cc schema.cc shard_file.cc)
target_link_libraries(congru_saves PUBLIC congru_job nlohmann_json::nlohmann_json)
