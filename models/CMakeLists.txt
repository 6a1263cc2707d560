find_package(ICU REQUIRED COMPONENTS uc)

add_library(congru_models STATIC
  kind.cc
  decoding/beams.cc decoding/bleu.cc decoding/bleu_tokens.cc decoding/token_sampler.cc
  examples/example_kind.cc examples/example_predictor.cc
  init/census.cc init/chooser.cc init/example_choices.cc
  layers/evaluator.cc layers/layers.cc
  tape/arena.cc tape/arithmetic.cc tape/copies.cc tape/dry_run.cc tape/losses.cc tape/runner.cc tape/table_lookups.cc tape/sequences.cc
  tape/tape.cc tape/tape_plan.cc)
target_link_libraries(congru_models PUBLIC congru_comm congru_data PRIVATE ICU::uc nlohmann_json::nlohmann_json)

# Each kind NAME is the folder NAME here, which defines congru::NAME::make_kind(). The first is the default.
set(kinds
  language
  classifier
  recommender
  translator
  reader
)

# Gives the target all_kinds(), over the kinds that follow.
function(congru_list_kinds target)
  list(TRANSFORM ARGN REPLACE ".+" "namespace \\0 { std::unique_ptr<Kind> make_kind()@end@ }" OUTPUT_VARIABLE declarations)
  list(TRANSFORM ARGN REPLACE ".+" "  kinds.push_back(\\0::make_kind())@end@" OUTPUT_VARIABLE entries)
  foreach(part declarations entries)
    list(JOIN ${part} "\n" ${part})
    string(REPLACE "@end@" ";" ${part} "${${part}}")
  endforeach()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/all_kinds.cc.in ${target}_kinds.cc @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_kinds.cc)
  # It is an object file of its own, so that a program's list can take the place of the library's.
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${target}_kinds.cc TARGET_DIRECTORY ${target}
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

congru_list_kinds(congru_models ${kinds})
set_target_properties(congru_models PROPERTIES CONGRU_KINDS "${kinds}")
list(TRANSFORM kinds APPEND /*.cc)
file(GLOB sources CONFIGURE_DEPENDS ${kinds})
target_sources(congru_models PRIVATE ${sources})
