find_package(ICU REQUIRED COMPONENTS uc)
find_library(CSV_LIBRARY csv REQUIRED)

add_library(congru_worker STATIC
  kind.cc traffic.cc worker.cc
  data/array_file.cc data/corpus.cc data/example_batch.cc data/example_corpus.cc data/example_reader.cc
  data/examples.cc data/lexicon.cc data/negatives.cc data/sessions.cc data/shuffle.cc
  data/text_corpus.cc data/token_rows.cc data/tokenizer.cc data/vocabulary.cc data/windows.cc
  data/csv_parser.cc data/table_header.cc data/table_reader.cc data/time_column.cc data/times.cc
  layers/affine.cc layers/encoder.cc layers/output.cc layers/recurrent.cc layers/table.cc layers/token_ends.cc
  models/beams.cc models/bleu.cc models/classifier.cc models/continuation.cc models/example_predictor.cc
  models/example_kind.cc models/language.cc models/recommender.cc models/translator.cc
  replicas/mirrored_parameters.cc replicas/reduced_parameters.cc replicas/replica_threads.cc replicas/replicas.cc)
target_link_libraries(congru_worker
  PUBLIC congru_comm
  PRIVATE ICU::uc nlohmann_json::nlohmann_json ${CSV_LIBRARY})
