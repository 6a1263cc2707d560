#pragma once

#include <string>

#include "base/file.h"
#include "worker/data/vocabulary.h"

namespace congru {

// The rows of a model's first table, and the classes of its output.
struct Sizes {
  Index inputs = kEndOfLine + 1;
  Index classes = inputs;
};

// What a model's ids stand for, as vocab.json lists it.
struct Lexicon {
  Vocabulary inputs;
  std::optional<Vocabulary> own_classes;  // A classifier's labels, or a translator's target.

  const Vocabulary& classes() const { return own_classes ? *own_classes : inputs; }
  Sizes sizes() const { return {inputs.size(), classes().size()}; }

  static Lexicon load(const Path& path, ModelKind kind);
  std::string to_json(ModelKind kind) const;
};

}  // namespace congru
