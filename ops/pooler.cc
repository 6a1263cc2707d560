#include "ops/pooler.h"

#include <algorithm>

#include "ops/cpu/denormals.h"

namespace congru {
namespace {

// Enough to outweigh the waking of a thread.
constexpr Index kTaskFloats = 1 << 17;

}  // namespace

void Pooler::each(Index count, Index floats, int threads, const std::function<void(Index)>& work) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (threads <= 1 || floats < 2 * kTaskFloats || !lock) {
    const cpu::FlushDenormals as_the_helpers_do;
    for (Index task = 0; task < count; ++task) work(task);
    return;
  }
  // PyTorch's own threads are about to need the cores, so these do not stay awake.
  if (!helpers_ || helpers_->threads() != threads)
    helpers_ = std::make_unique<cpu::ThreadPool>(threads, std::chrono::microseconds(20));
  helpers_->run(count, [&](Index task, int /*thread*/) { work(task); });
}

std::vector<char> Pooler::sum(std::span<const RowSums> tasks, int threads) {
  struct Part {
    std::size_t task = 0;
    Range sums;
    bool is_finite = true;
  };
  std::vector<Part> parts;
  Index all_floats = 0;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    const Matrix out = tasks[task].out;
    const Index floats = std::ssize(tasks[task].rows) * out.cols;
    const Index count =
        threads > 1 ? std::clamp<Index>(floats / kTaskFloats, 1, std::max<Index>(1, out.rows)) : 1;
    for (Index part = 0; part < count; ++part) parts.push_back({task, share(out.rows, count, part)});
    all_floats += floats;
  }
  each(std::ssize(parts), all_floats, threads, [&](Index number) {
    Part& part = parts[number];
    part.is_finite = kernels_.sum_rows(tasks[part.task], part.sums);
  });
  std::vector<char> are_finite(tasks.size(), 1);
  for (const Part& part : parts) are_finite[part.task] &= static_cast<char>(part.is_finite);
  return are_finite;
}

}  // namespace congru
