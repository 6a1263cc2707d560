#include "tests/support/kind_jobs.h"

#include <fmt/ranges.h>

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

// The answer is among the first five words.
std::string question(Random& random, Index number) {
  const std::string colour = std::array{"Red", "green", "dark blue"}.at(random.below(3));
  const std::string animal = std::array{"cat", "Dog", "émeu"}.at(random.below(3));
  std::array<std::string, 4> parts{colour, animal, fmt::format("w{}", number % 20), ","};
  for (Index place = 1; place < 4; ++place) std::swap(parts.at(place), parts.at(random.below(place + 1)));
  const bool of_colour = random.below(2) == 0;
  return fmt::format("{}{}\tWhich {}?\t{}\n", fmt::join(parts, " "), std::string(random.below(4), '!'),
                     of_colour ? "colour" : "animal is it", of_colour ? colour : animal);
}

}  // namespace

std::string sample_table(const std::string& kind, Index examples, unsigned seed) {
  Random random(seed);
  std::string table = kind == "classifier"    ? "label\ttext\n"
                      : kind == "recommender" ? "session\titem\n"
                      : kind == "reader"      ? "passage\tquestion\tanswer\n"
                                              : "source\ttarget\n";
  for (Index number = 0; number < examples; ++number)
    table += kind == "classifier"    ? labelled_text(random)
             : kind == "recommender" ? session(random, number)
             : kind == "reader"      ? question(random, number)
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
tokens = "{}"
min_count = 1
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
rate = {}
clip = 0.3
keep = "last"
slices = 3
[cluster]
device = "cpu"
)",
                                               kind == "reader" ? "punctuation" : "word", kind,
                                               kind == "reader" ? 0.005 : 0.02));
}

}  // namespace congru::test
