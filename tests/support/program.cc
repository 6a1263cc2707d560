#include "tests/support/program.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "comm/messages/role.h"

namespace congru::test {
namespace {

Record record_of(const nlohmann::json& object) {
  Record record;
  for (const auto& [name, value] : object.items()) {
    if (value.is_number()) record.numbers[name] = value;
    if (value.is_string()) record.texts[name] = value;
  }
  return record;
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words set(const Words& assignments) {
  Words words;
  for (const std::string& assignment : assignments) words = words + Words{"--set", assignment};
  return words;
}

Program::Program(const Words& arguments, std::string_view input)
    : process_({Words{beside_tests("congru")} + arguments, streams_ / "out", streams_ / "err",
                std::string(input)}) {}

std::string Program::errors() const { return read_file(streams_ / "err"); }

Ended Program::wait(double seconds) {
  const std::optional<int> status = process_.wait(seconds);
  if (!status)
    throw Error("congru still runs after {} seconds; it said: {}", seconds, read_file(streams_ / "err"));
  return {WIFEXITED(*status) ? WEXITSTATUS(*status) : -WTERMSIG(*status), read_file(streams_ / "out"),
          read_file(streams_ / "err")};
}

Words with_full_disk(int blocks) {
  return {"sh", "-c", fmt::format(R"(trap '' XFSZ; ulimit -f {}; exec "$@")", blocks), "sh",
          beside_tests("congru")};
}

testing::AssertionResult succeeded(const Ended& ended) {
  if (ended.status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << ended.status << ": " << ended.err;
}

Record parse_record(std::string_view json) { return record_of(nlohmann::json::parse(json)); }

std::vector<Record> events(const Path& run, std::string_view event) {
  std::vector<Record> records;
  std::ifstream file(run / "metrics.jsonl");
  // The last line of a live run may not be whole yet.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    if (Record record = parse_record(line); record.texts.at("event") == event)
      records.push_back(std::move(record));
  }
  return records;
}

std::vector<double> series(const std::vector<Record>& records, const std::string& field) {
  std::vector<double> values;
  values.reserve(records.size());
  for (const Record& record : records) values.push_back(record.numbers.at(field));
  return values;
}

std::map<std::string, pid_t> task_pids(const Path& run) {
  std::map<std::string, pid_t> pids;
  for (const auto& task : nlohmann::json::parse(read_file(run / "tasks.json")))
    pids[task.at("name")] = task.at("pid");
  return pids;
}

bool eventually(const std::function<bool()>& holds) {
  for (const Stopwatch watch; watch.seconds() < 60;) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

bool is_running(pid_t pid) {
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat);
  return !stat.empty() && stat.find(") Z ") == std::string::npos;
}

pid_t parent_of(pid_t pid) {
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat);
  return std::stoi(stat.substr(stat.rfind(')') + 4));
}

std::string write_small_job(const Sandbox& sandbox) {
  sandbox.write("train.txt", sample_text(120));
  sandbox.write("valid.txt", sample_text(30, 2));
  sandbox.write("test.txt", sample_text(30, 3));
  return sandbox.write("job.toml", R"([data]
train = "train.txt"
valid = "valid.txt"
test = "test.txt"
tokens = "word"
min_count = 1
[model]
embedding = 19
hidden = 19
layers = 2
dropout = 0.2
[train]
batch = 7
length = 9
epochs = 2
rate = 0.02
clip = 0.3
slices = 3
[cluster]
device = "cpu"
)");
}

}  // namespace congru::test
