#include "runtime/reports/trace.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace congru {
namespace {

// About 100 MB, which a browser still opens.
constexpr Index kMostEvents = 1'000'000;
constexpr std::size_t kBytesEachWrite = 1 << 16;

Index microseconds(double seconds) { return static_cast<Index>(seconds * 1e6); }

}  // namespace

void Trace::check_path(const Path& path, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  const Path written = fs::exists(path) ? path : fs::absolute(path).parent_path() / "";
  if (fs::is_directory(path) || ::access(written.c_str(), W_OK) != 0)
    throw UsageError("--trace {} cannot be written; name a file in a folder that exists, such as trace.json",
                     path.string());
  for (const std::string& input : inputs) {
    if (std::error_code ignored; fs::equivalent(path, input, ignored))
      throw UsageError("--trace {} would overwrite a file of the job; name a new one, such as trace.json",
                       path.string());
  }
}

Trace::Trace(const Path& path, Console& console) : console_(console), file_(File::create(path)) {}

Trace::Track& Trace::track_of(TaskId task) {
  const auto [found, fresh] = tracks_.try_emplace(task);
  Track& track = found->second;
  if (!fresh) return track;
  // Perfetto sorts by this.
  track = {1 + static_cast<Index>(task.role) * kMostTasks + task.rank,
           std::numeric_limits<double>::infinity()};
  write(fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"{}"}}}})", track.number,
                    task.name()));
  return track;
}

void Trace::end_present() {
  if (present_)
    draw(track_of(kScheduler), {present_->activity, present_->begin, clock_.seconds()}, present_step_);
}

void Trace::began(Activity activity, Index step) {
  end_present();
  present_ = {activity, clock_.seconds()};
  present_step_ = step;
}

void Trace::add(TaskId task, const Timeline& timeline) {
  Track& track = track_of(task);
  // The report with the shortest delay gives the best offset of the task's clock. After a load, the task may
  // be a new process with another clock.
  const double offset = clock_.seconds() - timeline.sent_at;
  const bool restarted = std::ranges::count(timeline.spans, Activity::kLoad, &Span::activity) > 0;
  track.offset = restarted ? offset : std::min(track.offset, offset);
  for (const Span& span : timeline.spans)
    draw(track, {span.activity, span.begin + track.offset, span.end + track.offset}, std::nullopt);
  if (timeline.peak_bytes == 0) return;
  write(fmt::format(R"({{"ph":"C","name":"peak memory","pid":{},"ts":{},"args":{{"MiB":{}}}}})", track.number,
                    microseconds(clock_.seconds()), timeline.peak_bytes >> 20));
}

void Trace::draw(Track& track, const Span& span, std::optional<Index> step) {
  // A better offset must not make two spans overlap, of which a viewer would drop one.
  const Index begin = microseconds(std::max(span.begin, track.drawn_to));
  track.drawn_to = std::max({span.begin, span.end, track.drawn_to});
  write(fmt::format(R"({{"ph":"X","name":"{0}","pid":{1},"tid":{1},"ts":{2},"dur":{3}{4}}})",
                    name_of(span.activity), track.number, begin, microseconds(track.drawn_to) - begin,
                    step ? fmt::format(R"(,"args":{{"step":{}}})", *step) : ""));
}

void Trace::write(const std::string& event) {
  if (++events_ == kMostEvents + 1)
    console_.warn(fmt::format("the trace ends here, at its limit of {}", counted(kMostEvents, "event")));
  if (events_ > kMostEvents) return;
  (unwritten_ += events_ == 1 ? "\n" : ",\n") += event;
  if (unwritten_.size() >= kBytesEachWrite) file_.write(std::exchange(unwritten_, {}));
}

Trace::~Trace() {
  try {
    end_present();
    file_.write(unwritten_ + "\n]\n");
    file_.close();
  } catch (const std::exception& error) {
    console_.warn(fmt::format("the trace file is incomplete: {}", error.what()));
  }
}

}  // namespace congru
