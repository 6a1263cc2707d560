#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/remarks.h"
#include "data/text/lexicon.h"
#include "job/job.h"
#include "job/settings.h"
#include "models/line_predictor.h"

namespace congru {

// One thing to answer: a line, a table's row, or a session.
struct Request {
  std::string text;  // As a LinePredictor takes it.
  Index line = 0;    // For messages, and for a language model's random draws.
  std::string echo;  // What the output repeats of the input.
};

// Reads the input of `congru predict`, and spells the answers in the form that goes with it.
class RequestSource {
 public:
  virtual ~RequestSource() = default;

  virtual const std::string& name() const = 0;
  // Nothing at the end. Broken input is a UsageError.
  virtual std::optional<Request> next() = 0;
  // Whether `next` would return without waiting for a terminal or a pipe.
  virtual bool has_more_at_hand() const { return true; }
  // What comes before the first answer. It may be empty.
  virtual std::string header() const { return ""; }
  // Appends whole lines.
  virtual void write(const Request& request, const Answer& answer, std::string& out) = 0;
  // At the end.
  virtual void report(Remarks& remarks) const = 0;
};

struct InputOptions {
  std::string file;    // Empty for standard input.
  bool lines = false;  // Never a table.
  bool json = false;
  Index labels = 1;  // How many of a text's get columns of their own.
};

// Input that is named as a table, or begins with a header of the model's columns, is a table. Any other is
// lines. `overrides` are those that `job` was resolved with. `job` and the folder `scratch` must outlive it.
std::unique_ptr<RequestSource> open_requests(const Job& job, const Lexicon& lexicon,
                                             const Settings& overrides, InputOptions options,
                                             const Path& scratch);

}  // namespace congru
