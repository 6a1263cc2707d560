#include "base/console.h"
#include "base/error.h"
#include "base/line_reader.h"
#include "launch/commands/commands.h"
#include "runtime/prediction/shared_model.h"

namespace congru {
namespace {

// Those that have arrived, so that a line from a terminal or a pipe is answered at once.
std::vector<std::string> lines_at_hand(LineReader& reader, std::size_t most) {
  std::vector<std::string> lines;
  while (lines.size() < most && (lines.empty() || reader.has_line_at_hand()) && reader.next())
    lines.push_back(reader.line());
  return lines;
}

}  // namespace

int predict_command(const Path& run, const std::string& file, const Settings& overrides,
                    LineOptions options) {
  const bool piped = file.empty() || file == "-";
  if (std::error_code ignored; !piped && !std::filesystem::exists(file, ignored)) {
    throw UsageError(
        "there is no file {}; to give a line of text, pipe it in: echo TEXT | congru predict RUN", file);
  }
  Console console;
  SharedModel model(run, overrides, [&](const std::string& line) { console.say(line); });
  const Job& job = model.job();
  model.answer({}, options);  // Refuses wrong options before any input.
  // What is typed or piped in is in the terminal's encoding, whatever the training files were in.
  LineReader reader(
      piped ? TextReader::standard_input(overrides.has("data.encoding") ? job.data.encoding : "utf-8")
            : TextReader::open(file, job.data.encoding));
  options.source = reader.name();

  // A language model takes its lines one by one anyway.
  const std::size_t most = job.model.kind == ModelKind::kLanguage ? 1 : 1024;
  Index tokens = 0;
  Index unknown = 0;
  for (auto lines = lines_at_hand(reader, most); !lines.empty(); lines = lines_at_hand(reader, most)) {
    std::string text;
    for (const Answer& prediction : model.answer(lines, options)) {
      (text += prediction.text) += '\n';
      tokens += prediction.tokens;
      unknown += prediction.unknown_tokens;
    }
    text.pop_back();
    print_result(text);
    options.first_line += std::ssize(lines);
  }
  if (2 * unknown > tokens)
    console.warn(fmt::format("the model knows only {} of the input's {}", with_separators(tokens - unknown),
                             counted(tokens, "token")));
  return 0;
}

}  // namespace congru
