#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/process.h"
#include "tests/support/sandbox.h"

namespace congru::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);
// "--set" before each.
Words set(const Words& assignments);

struct Ended {
  int status = 0;  // Minus the signal's number, if one killed it.
  std::string out;
  std::string err;
};

// The real `congru`, as a user starts it.
class Program {
 public:
  explicit Program(const Words& arguments, std::string_view input = {});

  pid_t pid() const { return process_.pid(); }
  std::string errors() const;
  // Throws if it is still running after that long.
  Ended wait(double seconds = 200);

 private:
  Sandbox streams_;
  Process process_;
};

inline Ended congru(const Words& arguments, std::string_view input = {}) {
  return Program(arguments, input).wait();
}
// What starts `congru` with a limit on the size of files, in blocks of 512 bytes. That is what an
// unprivileged test has for a full disk.
Words with_full_disk(int blocks = 40);
testing::AssertionResult succeeded(const Ended& ended);

// A line of metrics.jsonl, or an entry of tasks.json.
struct Record {
  std::map<std::string, double> numbers;
  std::map<std::string, std::string> texts;
};
Record parse_record(std::string_view json);
std::vector<Record> events(const Path& run, std::string_view event);
std::vector<double> series(const std::vector<Record>& records, const std::string& field);
std::map<std::string, pid_t> task_pids(const Path& run);

// Whether it came to hold within a minute.
bool eventually(const std::function<bool()>& holds);
bool is_running(pid_t pid);
pid_t parent_of(pid_t pid);

// Writes a small job with its text, and returns its path. It has dropout, clipping, three slices and 13 steps
// an epoch.
std::string write_small_job(const Sandbox& sandbox);

}  // namespace congru::test
