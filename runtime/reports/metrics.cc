#include "runtime/reports/metrics.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "comm/net/sockets.h"
#include "job/this_host.h"

namespace congru {
namespace {

using Json = nlohmann::ordered_json;

// A crash or a full disk can leave half a line, which no reader of JSON lines would get past.
File without_torn_line(const Path& path) {
  if (has_appeared(path)) {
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

// A program's figure never takes the place of a field of Congru's.
std::string line_of(Json fields, const NamedNumbers& figures = {}) {
  for (const auto& [name, value] : figures) fields[fields.contains(name) ? "log/" + name : name] = value;
  return fields.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// A server on the scheduler's host is listed at the scheduler's address, which is known to work.
std::string endpoint_of(const Address& address, const Address& of_scheduler) {
  if (!address.hosts.empty()) {
    const bool beside_it =
        !of_scheduler.hosts.empty() && std::ranges::count(address.hosts, of_scheduler.hosts.front()) > 0;
    return remote_endpoint((beside_it ? of_scheduler : address).hosts.front(), address.port);
  }
  return address.socket.empty() ? "" : local_endpoint(address.socket);
}

}  // namespace

void list_tasks(const RunFolder& folder, const Address& of_scheduler,
                const std::vector<RunningTask>& running) {
  Json tasks = Json::array();
  const auto add = [&](const RunningTask& task) {
    tasks.push_back({{"name", task.id.name()},
                     {"host", task.host},
                     {"pid", task.hello.pid},
                     {"address", endpoint_of(task.hello.address, of_scheduler)}});
  };
  add({kScheduler, host_name(), {::getpid(), of_scheduler}});
  for (const RunningTask& task : running) add(task);
  write_atomically(folder.tasks(), tasks.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Metrics::Metrics(const RunFolder& folder) : file_(without_torn_line(folder.metrics())) {}

void Metrics::rollback(Index step) { file_.write(Json{{"event", "rollback"}, {"step", step}}.dump() + "\n"); }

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

void Metrics::program_step(const StepReport& report) {
  file_.write(line_of({{"event", "step"},
                       {"step", report.step},
                       {"norm", report.norm},
                       {"seconds", report.seconds},
                       {"compute_seconds", report.compute_seconds},
                       {"wait_seconds", report.seconds - report.compute_seconds}},
                      report.log));
}

void Metrics::program_evaluation(Index step, const NamedNumbers& figures) {
  file_.write(line_of({{"event", "eval"}, {"step", step}}, figures));
}

void Metrics::table(Index step, const std::string& name, const TableSize& size) {
  file_.write(line_of({{"event", "table"},
                       {"step", step},
                       {"name", name},
                       {"rows", size.rows},
                       {"evictions", size.evictions}}));
}

void Metrics::save(const SaveReport& report) {
  Json fields{{"event", report.is_checkpoint ? "checkpoint" : "save"},
              {"step", report.step},
              {"digest", report.digest},
              {"delta", report.is_delta},
              {"bytes", report.bytes},
              {"seconds", report.seconds}};
  if (!report.folder.empty()) fields["folder"] = report.folder;
  file_.write(line_of(std::move(fields)));
}

void Metrics::evaluation(const std::string& json) { file_.write(json + "\n"); }

void Metrics::lost(TaskId task) { file_.write(Json{{"event", "lost"}, {"task", task.name()}}.dump() + "\n"); }

}  // namespace congru
