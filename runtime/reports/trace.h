#pragma once

#include <map>
#include <optional>

#include "base/console.h"
#include "comm/messages/role.h"

namespace congru {

// Writes every task's spans as Chrome's trace events, which Perfetto opens. A file that a crash cuts short
// lacks only the closing bracket, which that format allows.
class Trace {
 public:
  // A UsageError if the file could not be made, or would replace one of `inputs`.
  static void check_path(const Path& path, const std::vector<std::string>& inputs);

  Trace(const Path& path, Console& console);
  Trace(const Trace&) = delete;
  // Ends the file, also when the run has failed.
  ~Trace();

  // Of the scheduler.
  void began(Activity activity, Index step);
  void add(TaskId task, const Timeline& timeline);

 private:
  struct Track {
    Index number = 0;
    double offset = 0;  // From its clock to ours.
    double drawn_to = 0;
  };

  Track& track_of(TaskId task);
  void end_present();
  void draw(Track& track, const Span& span, std::optional<Index> step);
  void write(const std::string& event);

  Console& console_;
  File file_;
  Stopwatch clock_;
  std::map<TaskId, Track> tracks_;
  std::optional<Span> present_;
  Index present_step_ = 0;
  std::string unwritten_ = "[";
  Index events_ = 0;
};

}  // namespace congru
