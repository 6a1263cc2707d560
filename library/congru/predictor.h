#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace congru {

struct PredictorSetup {
  std::string device = "auto";  // Or "cpu" or "cuda". "auto" takes a GPU if there is one.
  std::optional<int> gpu{};     // Its ordinal, which implies "cuda".
  int threads = 1;              // That one call may use on the CPU. 0 means all cores.
  // Is told if the run is unfinished, or a checkpoint damaged.
  std::function<void(const std::string&)> on_remark{};
};

// One that the model's kind has no use for is an error.
struct PredictOptions {
  std::optional<double> temperature{};  // Language: 1 by default, and 0 always takes the likeliest token.
  std::optional<std::int64_t> top{};   // Language: draw among this many. Otherwise: how many labels or items.
  std::optional<std::int64_t> beam{};  // Translator: 5 by default.
  std::optional<std::int64_t> length{};  // Language: the most tokens to add. Translator: the most to write.
  // With a line's number, it decides a language model's random draws.
  std::uint32_t seed = 1;
  std::int64_t first_line = 1;
  std::string source = "input";  // What errors call the lines.
  bool exclude_seen = false;     // Recommender: leave out the session's own items.
};

struct Prediction {
  struct Choice {
    std::string name;
    double probability = 0;

    bool operator==(const Choice&) const = default;
  };
  // Where a reader's answer is in its passage, in characters, with the probability that it gives to that.
  struct Span {
    std::int64_t start = 0;
    std::int64_t end = 0;
    double score = 0;

    bool operator==(const Span&) const = default;
  };

  std::string text;                 // The line that `congru predict` prints.
  std::vector<Choice> top;          // A classifier's labels or a recommender's items, the likeliest first.
  std::int64_t tokens = 0;          // In the input...
  std::int64_t unknown_tokens = 0;  // ...and how many of them the model lacks.
  // Of a continuation or a translation: the mean over its tokens.
  std::optional<double> log_probability{};
  bool cut = false;      // That text had not ended at the limit on its length.
  bool popular = false;  // The model knows no item of the session, so `top` has the most popular ones.
  std::optional<Span> span{};

  bool operator==(const Prediction&) const = default;
};

// A trained model, loaded once. Any number of threads may call it at once, and each gets what it would get
// alone. Calls beyond one a core, or one a GPU, wait their turn.
//
// Every failure is a std::runtime_error that says what to do, and leaves the predictor usable.
class Predictor {
 public:
  // `run_folder` is what `congru train` wrote.
  explicit Predictor(const std::filesystem::path& run_folder, const PredictorSetup& setup = {});
  Predictor(Predictor&& other) noexcept;
  Predictor& operator=(Predictor&& other) noexcept;
  ~Predictor();

  // Its model.kind, such as "classifier".
  std::string_view kind() const;

  // A line is UTF-8, of at most 1 MiB.
  Prediction predict(std::string_view line, const PredictOptions& options = {}) const;
  // In order, and much quicker than one by one.
  std::vector<Prediction> predict(std::span<const std::string> lines,
                                  const PredictOptions& options = {}) const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace congru
