#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/remarks.h"
#include "job/job.h"

// Passages with questions about them, from SQuAD's JSON or from tables.

namespace congru {

struct Question {
  std::string name;   // Its id in the file, if it has one.
  std::string place;  // For messages.
  std::string text;
  std::vector<std::string> answers;
  std::optional<Index> start;  // Of the first answer in the passage, in characters, if the file says so.
};

struct Passage {
  std::string text;
  std::vector<Question> questions;
};

// A passage, a question, an answer and, if it is given, the answer's start.
ColumnRoles question_columns();

// Of SQuAD's JSON, or of objects that each have a question. It returns false if the file is rather a table.
bool read_records(const Path& file, const DataSpec& data, std::vector<Passage>& passages);

// Adds the file's passages. In a table, rows may share a passage, and neighbours that share their
// question too are its different answers. Broken input is a UsageError.
void read_passages(const Path& file, const DataSpec& data, std::vector<Passage>& passages, Remarks& remarks);

}  // namespace congru
