#include "tests/support/kind_jobs.h"

#include <fmt/core.h>

#include <array>

#include "tests/support/grid.h"

namespace congru::test {
namespace {

std::string labelled_text(Random& random) {
  const char* colour = std::array{"red", "green", "blue"}.at(random.below(3));
  std::string text = colour;
  for (Index words = random.below(7); words > 0; --words) {
    const Index word = random.below(20);
    text = random.below(2) == 0 ? fmt::format("w{} {}", word, text) : fmt::format("{} w{}", text, word);
  }
  return fmt::format("is {}\t{}\n", colour, text);
}

std::string session(Random& random, Index number) {
  std::string rows;
  Index item = random.below(30);
  for (Index events = 2 + random.below(5); events > 0; --events, item = (item + 3) % 30)
    rows += fmt::format("s{}\t{:03}\n", number, item);
  return rows;
}

std::string pair(Random& random) {
  std::string source;
  std::string target;
  for (Index words = 2 + random.below(5); words > 0; --words) {
    const Index letter = random.below(8);
    (source += static_cast<char>('a' + letter)) += ' ';
    (target += static_cast<char>('A' + letter)) += ' ';
  }
  return fmt::format("{}\t{}\n", source, target);
}

}  // namespace

std::string sample_table(const std::string& kind, Index examples, unsigned seed) {
  Random random(seed);
  std::string table = kind == "classifier"    ? "label\ttext\n"
                      : kind == "recommender" ? "session\titem\n"
                                              : "source\ttarget\n";
  for (Index number = 0; number < examples; ++number)
    table += kind == "classifier"    ? labelled_text(random)
             : kind == "recommender" ? session(random, number)
                                     : pair(random);
  return table;
}

std::string write_kind_job(const Sandbox& sandbox, const std::string& kind) {
  sandbox.write("train.tsv", sample_table(kind, 65));
  sandbox.write("valid.tsv", sample_table(kind, 11, 2));
  sandbox.write("test.tsv", sample_table(kind, 13, 3));
  return sandbox.write("job.toml", fmt::format(R"([data]
train = "train.tsv"
valid = "valid.tsv"
test = "test.tsv"
[model]
kind = "{}"
embedding = 18
hidden = 18
layers = 2
dropout = 0.2
[train]
batch = 8
length = 5
epochs = 2
rate = 0.02
clip = 0.3
slices = 3
[cluster]
device = "cpu"
)",
                                               kind));
}

}  // namespace congru::test
