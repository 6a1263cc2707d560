find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)

add_library(congru_worker STATIC
  continuation.cc worker.cc
  data/array_file.cc data/corpus.cc data/negatives.cc data/text_reader.cc data/tokenizer.cc data/vocabulary.cc
  data/windows.cc
  layers/output.cc layers/recurrent.cc layers/table.cc
  models/language.cc
  replicas/mirrored_parameters.cc replicas/reduced_parameters.cc replicas/replica_threads.cc replicas/replicas.cc)
target_link_libraries(congru_worker PUBLIC congru_comm PRIVATE ICU::uc ZLIB::ZLIB nlohmann_json::nlohmann_json)
