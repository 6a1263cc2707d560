find_package(ICU REQUIRED COMPONENTS uc)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_check_modules(sentencepiece REQUIRED IMPORTED_TARGET sentencepiece)

add_library(congru_data STATIC
  corpus.cc earlier_examples.cc events.cc example_corpus.cc example_reader.cc holdout.cc
  labels.cc pretrained.cc scan_record.cc sessions.cc text_corpus.cc text_rows.cc training_summary.cc
  arrow/module.cc
  batches/array_file.cc batches/candidates.cc batches/example_batch.cc batches/examples.cc batches/negatives.cc
  batches/shuffle.cc batches/windows.cc
  tables/column_choice.cc tables/csv_header.cc tables/csv_parser.cc tables/csv_rows.cc
  tables/event_times.cc tables/formats.cc tables/json_records.cc tables/json_rows.cc tables/table_reader.cc
  tables/time_column.cc tables/times.cc
  text/detokenizer.cc text/lexicon.cc text/subwords.cc text/tokenizer.cc text/unicode.cc text/vocabulary.cc)
target_link_libraries(congru_data
  PUBLIC congru_job
  PRIVATE ICU::uc nlohmann_json::nlohmann_json PkgConfig::sentencepiece ${CSV_LIBRARY})

add_subdirectory(arrow)
if(TARGET congru_arrow)
  add_dependencies(congru_data congru_arrow)
endif()
