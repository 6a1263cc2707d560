#include "launch/bench/built_in_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/random.h"

namespace congru {
namespace {

constexpr const char* kJob = R"(
[data]
train = "zipf.txt"
[model]
embedding = 128
hidden = 128
samples = 1024
[train]
batch = 128
length = 20
optimizer = "adagrad"
rate = 0.05
clip = 1.0
)";

// Every word occurs. Four tokens in five are drawn, with Zipf's counts.
void write_text(Index words, const Path& path) {
  constexpr Index kEvery = 5;
  constexpr Index kWordsEachLine = 50;
  const Index tokens = kEvery * std::max<Index>(words, 100'000);
  const double scale = std::log(static_cast<double>(words + 1));
  File file = File::create(path);
  std::string text;
  for (Index token = 0; token < tokens; ++token) {
    const auto drawn =
        static_cast<Index>(std::exp(scale * random_fraction(0, RandomUse::kNegatives, 0, token)));
    fmt::format_to(std::back_inserter(text), "w{}{}",
                   (token % kEvery == 0 ? token / kEvery : drawn - 1) % words,
                   (token + 1) % kWordsEachLine == 0 ? '\n' : ' ');
    if (text.size() < (1 << 20) && token + 1 < tokens) continue;
    file.write(text);
    text.clear();
  }
  file.close();
}

}  // namespace

Settings built_in_job(Index words, const Path& folder) {
  write_text(words, folder / "zipf.txt");
  Settings settings;
  settings.add_text(kJob, "the built-in job", folder);
  return settings;
}

}  // namespace congru
