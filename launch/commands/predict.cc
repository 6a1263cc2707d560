#include "launch/commands/commands.h"
#include "launch/commands/trained_model.h"
#include "ops/error.h"
#include "worker/data/text_reader.h"

namespace congru {
namespace {

constexpr std::size_t kLongestLine = 1 << 20;

// Calls answer(line, number) as soon as each line is whole.
template <class Answer>
void each_line(TextReader& reader, const Answer& answer) {
  std::string line;
  Index number = 1;
  for (std::string_view text = reader.next(); !text.empty(); text = reader.next()) {
    for (const char letter : text) {
      if (letter == '\n') {
        answer(std::exchange(line, {}), number++);
      } else if ((line += letter).size() > kLongestLine) {
        throw UsageError("{}:{}: the line is longer than {} KiB; break it up", reader.name(), number,
                         kLongestLine >> 10U);
      }
    }
  }
  if (!line.empty()) answer(line, number);
}

}  // namespace

int predict_command(const Path& run, const std::string& file, const Settings& overrides, Sampling sampling) {
  if (std::error_code ignored; !file.empty() && file != "-" && !std::filesystem::exists(file, ignored)) {
    throw UsageError(
        "there is no file {}; to continue a line of text, pipe it in: echo TEXT | congru predict RUN", file);
  }
  Console console;
  TrainedModel trained(RunFolder(run), overrides, console);
  const DataSpec& data = trained.job().data;
  if (sampling.length == 0) sampling.length = data.tokens == TokenKind::kChar ? 500 : 100;
  // What is typed or piped in is in the terminal's encoding, whatever the training files were in.
  TextReader reader =
      file.empty() || file == "-"
          ? TextReader::standard_input(overrides.has("data.encoding") ? data.encoding : "utf-8")
          : TextReader::open(file, data.encoding);
  Continuation continuation(trained.device(), trained.job(), trained.blueprint(), trained.vocabulary(),
                            trained.parameters());
  each_line(reader, [&](const std::string& line, Index number) {
    print_result(continuation.after(line, number, sampling));
  });
  return 0;
}

}  // namespace congru
