#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ops/matrix.h"
#include "ops/row_index.h"

namespace congru::python {

enum class Pooling : std::uint8_t { kSum, kMean, kMax };

// Sums of rows. Sum s has the terms from starts[s] to starts[s + 1], each a row times a factor.
struct SumsOfRows {
  struct Term {
    Index row;
    float factor;
  };
  std::vector<Term> terms;
  std::vector<Index> starts;

  void compute(ConstMatrix in, Matrix out, bool add_to_out) const;
};

struct LookupMemory {
  std::vector<Index> ids;        // Without the padding.
  std::vector<Index> positions;  // Of those, among all.
  std::vector<Index> bags;       // Of those.
  RowIndex index;
  SumsOfRows by_bag;
  SumsOfRows by_id;
  std::vector<float> rows;
  std::vector<float> gradient;
};

// One look-up's memory, kept for its table's next one. Fresh pages would cost more than the pooling.
class SpareMemory {
 public:
  LookupMemory take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(memory_, {});
  }
  void keep(LookupMemory memory) {
    const std::scoped_lock lock(mutex_);
    memory_ = std::move(memory);
  }

 private:
  std::mutex mutex_;
  LookupMemory memory_;
};

// One use of a table in a forward pass: it groups the ids, pools their rows into bags, and sums the bags'
// gradients by id. So each row travels once in each direction. A wrong argument is a std::invalid_argument.
class Lookup {
 public:
  struct Arguments {
    std::string table;
    Index rows = 0;  // 0 for any id.
    Index width = 0;
    Ids ids;
    std::optional<Ids> starts;  // Of each bag among the ids. Without them, each id is a bag.
    std::optional<std::span<const float>> weights;
    Pooling pooling = Pooling::kSum;
    std::optional<Index>
        padding;  // It is left out; but a plain look-up in a fixed table reads it, without a gradient.
  };

  Lookup(const Arguments& arguments, std::shared_ptr<SpareMemory> spare);
  Lookup(const Lookup&) = delete;
  ~Lookup() { spare_->keep(std::move(memory_)); }

  const std::string& table() const { return table_; }
  Index bags() const { return bags_; }
  Index width() const { return width_; }
  Index id_count() const { return id_count_; }
  // Each once, ascending.
  Ids distinct() const { return memory_.index.distinct(); }
  // Room for their rows, which must be filled before `pool`.
  std::span<float> rows() { return memory_.rows; }

  void pool(Matrix out);
  // Adds to `gradient`. `weight_gradient` has a place for each id, or is empty.
  void backward(ConstMatrix out_gradient, std::span<float> weight_gradient);
  // A row for each distinct id, after `backward`.
  std::span<const float> gradient() const { return memory_.gradient; }
  void clear_gradient() { has_gradient_ = false; }

 private:
  Matrix by_id(std::vector<float>& values) const { return {values.data(), std::ssize(distinct()), width_}; }
  void pool_maxima(Matrix out);
  void backward_of_maxima(ConstMatrix out_gradient);

  std::string table_;
  Index width_;
  Index bags_;
  Index id_count_;
  Pooling pooling_;
  std::shared_ptr<SpareMemory> spare_;
  LookupMemory memory_;
  std::optional<Index> read_padding_;
  bool has_gradient_ = false;
  std::vector<Index> winners_;  // For each maximum, its place among the rows, or -1 in an empty bag.
};

}  // namespace congru::python
