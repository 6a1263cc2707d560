find_package(ICU REQUIRED COMPONENTS uc)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_check_modules(sentencepiece REQUIRED IMPORTED_TARGET sentencepiece)

add_library(congru_worker STATIC
  kind.cc traffic.cc worker.cc
  data/array_file.cc data/corpus.cc data/example_batch.cc data/example_corpus.cc data/example_reader.cc
  data/examples.cc data/holdout.cc data/labels.cc data/lexicon.cc data/negatives.cc data/pretrained.cc
  data/sessions.cc data/shuffle.cc data/text_corpus.cc data/text_rows.cc data/candidates.cc
  data/answers.cc data/questions.cc data/training_summary.cc data/windows.cc
  data/detokenizer.cc data/subwords.cc data/tokenizer.cc data/unicode.cc data/vocabulary.cc
  data/column_choice.cc data/column_roles.cc data/csv_parser.cc data/event_times.cc data/json_row.cc
  data/table_header.cc data/table_reader.cc data/time_column.cc data/times.cc
  decoding/beams.cc decoding/bleu.cc decoding/bleu_tokens.cc decoding/token_sampler.cc
  examples/example_kind.cc examples/example_predictor.cc
  init/census.cc init/chooser.cc init/example_choices.cc
  layers/evaluator.cc layers/layers.cc
  tape/arena.cc tape/arithmetic.cc tape/copies.cc tape/dry_run.cc tape/losses.cc tape/runner.cc tape/sequences.cc
  tape/tape.cc tape/tape_plan.cc
  replicas/mirrored_parameters.cc replicas/reduced_parameters.cc replicas/replica_threads.cc replicas/replicas.cc)
target_link_libraries(congru_worker
  PUBLIC congru_comm
  PRIVATE ICU::uc nlohmann_json::nlohmann_json PkgConfig::sentencepiece ${CSV_LIBRARY})
add_subdirectory(models)
