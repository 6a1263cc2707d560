#include "data/text/subwords.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "data/text/unicode.h"

namespace congru {
namespace {

using CountedWords = std::vector<std::pair<Index, std::string_view>>;

// The commonest first. Rarer words than these would take most of the time, and change few pieces.
CountedWords commonest_words(const Vocabulary& words, std::span<const Index> counts) {
  constexpr std::size_t kMostBytes = 1 << 22;
  CountedWords all;
  for (Index id = 0; id < std::ssize(counts); ++id) {
    if (counts[id] > 0) all.emplace_back(counts[id], words.token(id));
  }
  // Equals go by a checksum, since the alphabet would keep only words that begin alike.
  const auto scrambled = [](std::string_view word) {
    std::uint64_t sum = 0;
    for (const char byte : word) sum = (sum + static_cast<unsigned char>(byte)) * 0x9E3779B97F4A7C15U;
    return sum;
  };
  std::ranges::sort(all, [&](const auto& a, const auto& b) {
    return a.first != b.first
               ? a.first > b.first
               : std::pair(scrambled(a.second), a.second) < std::pair(scrambled(b.second), b.second);
  });
  std::size_t bytes = 0;
  all.erase(std::ranges::find_if(all,
                                 [&](const auto& word) {
                                   return std::exchange(bytes, bytes + word.second.size()) > kMostBytes;
                                 }),
            all.end());
  return all;
}

// SentencePiece fails if it has more characters than pieces. The others are left to the bytes.
std::set<char32_t> commonest_characters(const CountedWords& words, Index most) {
  std::map<char32_t, Index> counts;
  for (const auto& [count, word] : words) {
    for (std::size_t at = 0; at < word.size();) counts[next_character(word, at)] += count;
  }
  std::vector<std::pair<char32_t, Index>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater{}, [](const auto& entry) { return entry.second; });
  std::set<char32_t> kept;
  for (const auto& entry : std::span(ranked).first(std::min(most, std::ssize(ranked))))
    kept.insert(entry.first);
  return kept;
}

// Lines of "TEXT<tab>COUNT", as the trainer reads them.
class TrainingLines final : public sentencepiece::SentenceIterator {
 public:
  TrainingLines(const CountedWords& words, const std::set<char32_t>& characters) {
    // The trainer skips a long line, and in a script without spaces a word can be a paragraph.
    constexpr std::size_t kLongestLine = 1024;
    for (const auto& [count, word] : words) {
      for (std::size_t at = 0; at < word.size();) {
        std::string& line = lines_.emplace_back();
        while (at < word.size() && line.size() < kLongestLine) {
          const char32_t character = next_character(word, at);
          append_character(line, characters.contains(character) && character != '\t' && character != U'\u2581'
                                     ? character
                                     : ' ');
        }
        line += fmt::format("\t{}", count);
      }
    }
  }

  bool done() const override { return next_ == lines_.size(); }
  void Next() override { ++next_; }
  const std::string& value() const override { return lines_[next_]; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  std::vector<std::string> lines_;
  std::size_t next_ = 0;
};

}  // namespace

std::shared_ptr<const Subwords> Subwords::learn(const Vocabulary& words, std::span<const Index> counts,
                                                Index pieces) {
  constexpr Index kMostPieces = 1'000'000;
  const CountedWords kept = commonest_words(words, counts);
  const Index room = pieces - kBytes.end() - 1;
  TrainingLines lines(kept, commonest_characters(kept, room - room / 10));
  std::string model;
  const std::unordered_map<std::string, std::string> options{
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(std::min(pieces, kMostPieces))},
      {"hard_vocab_limit", "false"},
      {"input_format", "tsv"},
      {"byte_fallback", "true"},
      {"character_coverage", "1"},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"split_by_number", "false"},
      {"unk_id", "0"},
      {"eos_id", "1"},
      {"eos_piece", "<eos>"},
      {"bos_id", "-1"},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  const auto status = sentencepiece::SentencePieceTrainer::Train(options, &lines, &model);
  if (!status.ok())
    throw UsageError("no subwords can be learnt from this text ({}); set data.tokens = \"char\"",
                     status.message());
  return std::make_shared<const Subwords>(std::move(model), "what SentencePiece learnt");
}

std::shared_ptr<const Subwords> Subwords::load(const Path& path) {
  if (!std::filesystem::is_regular_file(path))
    throw UsageError(
        "{} is missing, and the model cannot read or write text without it; copy it with the rest of the run "
        "folder",
        path.string());
  return std::make_shared<const Subwords>(read_file(path), path.string());
}

Subwords::Subwords(std::string model, const std::string& name)
    : model_(std::move(model)), processor_(std::make_unique<sentencepiece::SentencePieceProcessor>()) {
  if (!processor_->LoadFromSerializedProto(model_).ok() || processor_->GetPieceSize() <= kBytes.end())
    throw UsageError(
        "{} is damaged; copy it again, or delete it and run this folder's `congru train` command", name);
}

Subwords::~Subwords() = default;

Vocabulary Subwords::vocabulary() const {
  Vocabulary pieces;
  for (int id = 0; id < processor_->GetPieceSize(); ++id) pieces.find_or_add(processor_->IdToPiece(id));
  return pieces;
}

std::vector<std::string> Subwords::split(std::string_view word) const {
  std::vector<std::string> pieces;
  expect(processor_->Encode({word.data(), word.size()}, &pieces).ok(), "SentencePiece to encode any text");
  return pieces;
}

// No text holds a zero byte, so that can stand in for it.
std::vector<std::string> Subwords::spell(std::string_view word) const {
  if (word.find(kWordStart) == std::string_view::npos) return split(word);
  std::string masked;
  for (std::size_t at = 0; at < word.size();) {
    const bool is_mark = word.substr(at).starts_with(kWordStart);
    masked += is_mark ? '\0' : word[at];
    at += is_mark ? kWordStart.size() : 1;
  }
  std::vector<std::string> pieces;
  for (std::string& piece : split(masked)) {
    if (piece == "<0x00>") {
      pieces.insert(pieces.end(), {"<0xE2>", "<0x96>", "<0x81>"});
    } else {
      pieces.push_back(std::move(piece));
    }
  }
  return pieces;
}

}  // namespace congru
