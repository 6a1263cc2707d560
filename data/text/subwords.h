#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "data/text/vocabulary.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace congru {

// A SentencePiece model, which cuts any word into pieces: learnt ones, or else single bytes. Its ids are
// those of a Vocabulary: <unk>, <eos>, the 256 bytes, and then the learnt pieces. Any thread may use it.
class Subwords {
 public:
  static constexpr std::string_view kWordStart = "\u2581";  // Begins a word's first piece.
  static constexpr Range kBytes{kEndOfLine + 1, 256};
  static constexpr Index kUsualPieces = 8000;

  // By byte-pair encoding, which counts in integers. The result depends on the words and their counts alone,
  // and not on their order. It has at most that many pieces.
  static std::shared_ptr<const Subwords> learn(const Vocabulary& words, std::span<const Index> counts,
                                               Index pieces);
  static std::shared_ptr<const Subwords> load(const Path& path);

  // `name` is for the error if `model` is none.
  Subwords(std::string model, const std::string& name);
  ~Subwords();

  // As SentencePiece saves it.
  const std::string& model() const { return model_; }
  Vocabulary vocabulary() const;
  std::vector<std::string> split(std::string_view word) const;
  // The same, but a kWordStart in the word is spelt in bytes, and so does not come back as a space.
  std::vector<std::string> spell(std::string_view word) const;

 private:
  std::string model_;
  std::unique_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace congru
