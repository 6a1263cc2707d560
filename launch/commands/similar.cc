#include <fmt/ranges.h>

#include "base/console.h"
#include "base/line_reader.h"
#include "launch/commands/commands.h"
#include "runtime/prediction/answer_json.h"
#include "runtime/prediction/neighbours.h"

namespace congru {

int similar_command(const Path& run, const InputOptions& input, Index top) {
  const std::string file = input_file(input.file, "similar");
  Console console;
  Settings on_the_cpu;
  on_the_cpu.add_override("cluster.device=cpu", "congru similar");
  TrainedModel model(RunFolder(run), on_the_cpu, [&](const std::string& line) { console.say(line); });
  const Neighbours neighbours(model);
  LineReader lines(file.empty() ? TextReader::standard_input("utf-8")
                                : TextReader::open(file, encoding_of(file, model.job().data.encoding)));
  while (lines.next()) {
    std::vector<std::string> cells;
    for (const auto& [name, cosine] : neighbours.of(lines.line(), top)) {
      cells.push_back(input.json ? fmt::format(R"({{"name":{},"similarity":{}}})", json_string(name), cosine)
                                 : replaced(replaced(std::string(name), '\t', " "), '\n', " "));
    }
    if (cells.empty() && !stripped(lines.line()).empty())
      console.warn(fmt::format("{}:{}: {} is unknown to the model", lines.name(), lines.number(),
                               excerpt(lines.line())));
    print_result(input.json ? fmt::format(R"({{"input":{},"top":[{}]}})", json_string(lines.line()),
                                          fmt::join(cells, ","))
                            : fmt::to_string(fmt::join(cells, "\t")));
  }
  return 0;
}

}  // namespace congru
