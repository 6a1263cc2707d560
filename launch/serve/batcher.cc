#include "launch/serve/batcher.h"

namespace congru {
namespace {

constexpr Index kMostLinesTogether = 256;
constexpr double kLongestWaitSeconds = 2;

}  // namespace

Batcher::Batcher(const FollowedModel& model, Index most_waiting)
    : model_(model), most_waiting_(most_waiting) {
  for (Index count = model.current()->calls_at_once(); count > 0; --count) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      for (std::vector<Work> batch; !(batch = take_batch(stop)).empty(); batch.clear()) answer(batch);
    });
  }
}

bool Batcher::add(Work work) {
  {
    const std::lock_guard lock(mutex_);
    const Index lines = std::ssize(work.lines);
    if (!queue_.empty() &&
        (waiting_ + lines > most_waiting_ || queue_.front().waited.seconds() > kLongestWaitSeconds))
      return false;
    waiting_ += lines;
    queue_.push_back(std::move(work));
  }
  added_.notify_one();
  return true;
}

std::vector<Batcher::Work> Batcher::take_batch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  added_.wait(lock, stop, [&] { return !queue_.empty(); });
  // A language model's draws depend on a line's place in its request.
  const Index most = model_.current()->job().data.form.is(ExampleForm::kRunningText) ? 0 : kMostLinesTogether;
  std::vector<Work> batch;
  Index lines = 0;
  for (auto next = queue_.begin();
       next != queue_.end() && (batch.empty() || lines + std::ssize(next->lines) <= most);) {
    if (!batch.empty() && next->options != batch.front().options) {
      ++next;
      continue;
    }
    lines += std::ssize(next->lines);
    batch.push_back(std::move(*next));
    next = queue_.erase(next);
  }
  waiting_ -= lines;
  return batch;
}

void Batcher::answer(std::span<Work> batch) {
  const std::shared_ptr<SharedModel> model = model_.current();
  std::vector<std::string> lines;
  for (const Work& work : batch) lines.insert(lines.end(), work.lines.begin(), work.lines.end());
  std::vector<Answer> answers;
  try {
    answers = model->answer(lines, batch.front().options);
  } catch (const std::exception& error) {
    if (batch.size() == 1) return batch.front().failed(error);
    // One request's fault is not the others'.
    for (Work& work : batch) answer({&work, 1});
    return;
  }
  ++batches_;
  std::span<const Answer> rest = answers;
  for (const Work& work : batch) {
    work.answered(rest.first(work.lines.size()), model->step());
    rest = rest.subspan(work.lines.size());
  }
}

}  // namespace congru
