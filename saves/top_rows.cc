#include "saves/top_rows.h"

#include <algorithm>
#include <limits>

#include "ops/cpu/kernels.h"
#include "ops/cpu/thread_pool.h"
#include "ops/devices.h"
#include "ops/finite.h"

namespace congru {
namespace {

struct Scored {
  float score = 0;
  Index id = 0;

  // The better one is the lesser.
  bool operator<(const Scored& other) const {
    return score != other.score ? score > other.score : id < other.id;
  }
};

// One thread's best rows so far.
class Leaders {
 public:
  Leaders(const SavedValues& values, ConstMatrix queries, Index k, const cpu::Kernels& kernels)
      : values_(values),
        queries_(queries),
        k_(k),
        kernels_(kernels),
        heaps_(queries.rows),
        lowest_(queries.rows, -std::numeric_limits<float>::infinity()) {}

  void add(const SavedValues::Block& block) {
    const ConstMatrix rows = values_.values_of(block, room_);
    const Index padded = round_up(rows.rows, kernels_.panel_width);
    panels_.resize(padded * rows.cols);
    kernels_.pack(rows, true, panels_.data());
    for (Index first = 0; first < queries_.rows; first += kQueriesAtOnce) {
      const Range some = chunk(queries_.rows, first, kQueriesAtOnce);
      scores_.resize(some.count * padded);
      kernels_.multiply(
          {queries_.row_range(some), false, panels_.data(), {scores_.data(), some.count, rows.rows, padded}});
      for (Index at = 0; at < some.count; ++at)
        offer(first + at, block, std::span(&scores_[at * padded], rows.rows));
    }
  }
  const std::vector<Scored>& of(Index query) const { return heaps_[query]; }

 private:
  static constexpr Index kQueriesAtOnce = 8 * cpu::kTileRows;

  void offer(Index query, const SavedValues::Block& block, std::span<const float> scores) {
    float& lowest = lowest_[query];
    int contenders = 0;
    for (const float score : scores) contenders += score >= lowest ? 1 : 0;
    std::vector<Scored>& heap = heaps_[query];
    for (Index row = 0; contenders > 0 && row < std::ssize(scores); ++row) {
      const std::optional<Index> id = scores[row] >= lowest ? values_.id_in(block, row) : std::nullopt;
      if (!id) continue;
      heap.push_back({scores[row], *id});
      std::push_heap(heap.begin(), heap.end());
      if (std::ssize(heap) > k_) {
        std::pop_heap(heap.begin(), heap.end());
        heap.pop_back();
      }
      if (std::ssize(heap) == k_) lowest = heap.front().score;
    }
  }

  const SavedValues& values_;
  ConstMatrix queries_;
  Index k_;
  const cpu::Kernels& kernels_;
  std::vector<std::vector<Scored>> heaps_;  // By query, as is the next. The worst is at the front.
  std::vector<float> lowest_;
  std::vector<float> room_;
  std::vector<float> panels_;
  std::vector<float> scores_;
};

}  // namespace

TopRows top_rows(const SavedStep& step, std::string_view name, std::span<const float> values, Index k,
                 Index threads) {
  const Index cols = step.parameter(name).columns;
  if (k < 1) throw UsageError("k is {}, but must be at least 1", k);
  if (values.size() % cols != 0)
    throw UsageError("a row of \"{}\" has {} values, and so must each query", name, cols);
  if (!all_finite(values)) throw UsageError("a query is not finite");
  const ConstMatrix queries{values.data(), std::ssize(values) / cols, cols};
  TopRows top{std::min(k, step.rows(name))};
  if (top.count == 0) return top;
  const cpu::Kernels kernels = cpu::best_kernels();
  // A block stays in the first-level cache while it is turned and multiplied.
  constexpr Index kBlockFloats = 1 << 12;
  constexpr Index kBlocksEachTask = 256;
  const Index block_rows = round_up(divide_up(kBlockFloats, cols), kernels.panel_width);
  const std::vector<SavedValues::Block> tasks = step.values(name).blocks(kBlocksEachTask * block_rows);
  const Index work = step.rows(name) * cols * divide_up(queries.rows, cpu::kTileRows);
  const Index useful = work / (kBlocksEachTask * kBlockFloats);
  cpu::ThreadPool pool(
      static_cast<int>(useful <= 1 ? 1 : std::min(useful, threads > 0 ? threads : find_cpu().cores)), {});
  std::vector<Leaders> leaders(pool.threads(), Leaders(step.values(name), queries, top.count, kernels));
  pool.run(std::ssize(tasks), [&](Index task, int thread) {
    const auto& [rows, part, link] = tasks[task];
    for (Index first = rows.first; first < rows.end(); first += block_rows)
      leaders[thread].add({chunk(rows.end(), first, block_rows), part, link});
  });
  for (Index query = 0; query < queries.rows; ++query) {
    std::vector<Scored> all;
    for (const Leaders& own : leaders) all.insert(all.end(), own.of(query).begin(), own.of(query).end());
    if (std::ssize(all) < top.count)
      throw UsageError("the products of a query with \"{}\" are not numbers", name);
    std::sort(all.begin(), all.end());
    for (const auto& [score, id] : std::span(all).first(top.count)) {
      top.ids.push_back(id);
      top.scores.push_back(score);
    }
  }
  return top;
}

}  // namespace congru
