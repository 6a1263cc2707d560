#pragma once

#include "base/file.h"

namespace congru {

// The files of a run folder that another run can start from.
class RunFiles {
 public:
  explicit RunFiles(Path root) : root_(std::move(root)) {}

  const Path& root() const { return root_; }
  Path job() const { return root_ / "job.toml"; }
  Path vocabulary() const { return root_ / "vocab.json"; }
  // SentencePiece's models: of what a model reads, and of what a translator writes.
  Path input_subwords() const { return root_ / "subwords.model"; }
  Path target_subwords() const { return root_ / "target-subwords.model"; }
  Path model() const { return root_ / "model.safetensors"; }
  Path tokens() const { return root_ / "token-ids"; }

 private:
  Path root_;
};

}  // namespace congru
