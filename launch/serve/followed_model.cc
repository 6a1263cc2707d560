#include "launch/serve/followed_model.h"

#include <sys/stat.h>

#include "base/stopwatch.h"

namespace congru {

FollowedModel::FollowedModel(Path run, Settings overrides, LineOptions options, TrainedModel::Remark say)
    : folder_(std::move(run)),
      overrides_(std::move(overrides)),
      options_(std::move(options)),
      say_(std::move(say)),
      stamp_(stamp()),
      current_(load(say_)),
      follower_([this](const std::stop_token& stop) { follow(stop); }) {}

std::string FollowedModel::stamp() const {
  const Checkpoints checkpoints(folder_.checkpoints());
  std::string stamp;
  for (const Path& file :
       {folder_.model(), checkpoints.folder_of(checkpoints.newest_step().value_or(0)) / kManifest}) {
    if (struct stat status{}; has_appeared(file) && ::stat(file.c_str(), &status) == 0)
      stamp += fmt::format("{} {} {} {}.{}\n", file.string(), status.st_ino, status.st_size,
                           status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return stamp;
}

std::shared_ptr<SharedModel> FollowedModel::load(const TrainedModel::Remark& say) const {
  auto model = std::make_shared<SharedModel>(folder_.root(), overrides_, say);
  model->answer({}, options_);
  return model;
}

void FollowedModel::follow(const std::stop_token& stop) {
  constexpr auto kLookEvery = std::chrono::milliseconds(200);
  constexpr double kRetrySeconds = 10;
  std::optional<Stopwatch> since_failure;
  std::string last_fault;
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kLookEvery)) {
    try {
      const std::string now = stamp();
      if (std::exchange(stamp_, now) == now && !(since_failure && since_failure->seconds() > kRetrySeconds))
        continue;
      const std::shared_ptr<SharedModel> model = load([&](const std::string& line) {
        if (line.starts_with("warning")) say_(line);
      });
      since_failure.reset();
      if (current_.exchange(model)->step() != model->step())
        say_(fmt::format("now serving step {}", model->step()));
      ++changes_;
    } catch (const std::exception& error) {
      since_failure.emplace();
      ++failures_;
      if (std::exchange(last_fault, error.what()) != error.what())
        say_(fmt::format("warning: still serving step {}, since the newer model does not load: {}",
                         current()->step(), error.what()));
    }
  }
}

}  // namespace congru
