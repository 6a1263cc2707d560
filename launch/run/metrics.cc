#include "launch/run/metrics.h"

#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "launch/this_host.h"

namespace congru {
namespace {

using Json = nlohmann::ordered_json;

// A crash or a full disk can leave half a line, which no reader of JSON lines would get past.
File without_torn_line(const Path& path) {
  if (std::filesystem::exists(path)) {
    const File file = File::open(path);
    Index size = file.size();
    for (std::byte last{}; size > 0; --size) {
      file.read(size - 1, {&last, 1});
      if (last == std::byte{'\n'}) break;
    }
    std::filesystem::resize_file(path, size);
  }
  return File::append(path);
}

}  // namespace

std::string evaluation_json(Index step, Split split, const Score& score) {
  return Json{{"event", "eval"},
              {"step", step},
              {"split", name_of(split)},
              {"loss", score.mean()},
              {"perplexity", std::exp(score.mean())},
              {"tokens", score.tokens}}
      .dump();
}

Metrics::Metrics(const RunFolder& folder)
    : tasks_(folder.tasks()), file_(without_torn_line(folder.metrics())) {}

void Metrics::list_tasks(const Membership& membership) const {
  Json tasks = Json::array();
  const auto add = [&](TaskId task, const Hello& hello) {
    tasks.push_back(
        {{"name", task.name()}, {"host", host_name()}, {"pid", hello.pid}, {"address", hello.address}});
  };
  add(kScheduler, {.pid = ::getpid()});
  for (const auto& [task, member] : membership.members()) add(task, member.hello.value());
  write_atomically(tasks_, tasks.dump(2) + "\n");
}

void Metrics::resume(Index step) { file_.write(Json{{"event", "resume"}, {"step", step}}.dump() + "\n"); }

void Metrics::step(const StepReport& report) {
  const Json line{{"event", "step"},
                  {"step", report.step},
                  {"loss", report.score.mean()},
                  {"norm", report.norm},
                  {"tokens", report.score.tokens},
                  {"seconds", report.seconds},
                  {"compute_seconds", report.compute_seconds},
                  {"wait_seconds", report.seconds - report.compute_seconds}};
  file_.write(line.dump() + "\n");
}

void Metrics::evaluation(Index step, Split split, const Score& score) {
  file_.write(evaluation_json(step, split, score) + "\n");
}

void Metrics::lost(TaskId task) { file_.write(Json{{"event", "lost"}, {"task", task.name()}}.dump() + "\n"); }

}  // namespace congru
