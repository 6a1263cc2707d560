#pragma once

#include "models/network.h"

namespace congru::language {

// As the methods of Kind.
RecordSample record_sample(ParameterList& list, const Job& job, Sizes sizes);
std::unique_ptr<Model> make_model(const Parts& parts, const Path& token_folder, Portion portion);
std::unique_ptr<LinePredictor> make_predictor(const Parts& parts, const Lexicon& lexicon,
                                              Parameters& parameters);

}  // namespace congru::language
