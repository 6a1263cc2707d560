#pragma once

#include "job/job.h"
#include "models/line_predictor.h"

namespace congru {

// The body of a request for predictions.
struct Instances {
  std::vector<std::string> lines;   // As a LinePredictor takes them.
  std::vector<std::string> echoes;  // The JSON of each.
  LineOptions options;
};

// What is wrong with it is a UsageError. Its "parameters" go over `defaults`.
Instances parse_instances(std::string_view body, const DataForm& form, const LineOptions& defaults);

}  // namespace congru
