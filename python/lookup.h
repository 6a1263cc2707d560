#pragma once

#include <deque>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "ops/bags.h"
#include "ops/pooler.h"

// All here is used with Python's lock, except where a function is said to do without.

namespace congru::python {

// Floats that begin at a cache line, and are not cleared.
class AlignedRows {
 public:
  Matrix resize(Index rows, Index cols);
  Matrix view() const { return view_; }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(float* memory) const { ::operator delete(memory, kLine); }
  };

  std::unique_ptr<float, Free> memory_;
  Index capacity_ = 0;
  Matrix view_;
};

// The memory that earlier look-ups have left. Fresh pages would cost more than the pooling.
template <class Memory>
class Spares {
 public:
  std::unique_ptr<Memory> take() {
    if (spares_.empty()) return std::make_unique<Memory>();
    std::unique_ptr<Memory> memory = std::move(spares_.back());
    spares_.pop_back();
    return memory;
  }
  void give_back(std::unique_ptr<Memory>& memory) {
    constexpr std::size_t kMost = 8;
    if (memory && spares_.size() < kMost) spares_.push_back(std::move(memory));
    memory.reset();
  }

 private:
  std::vector<std::unique_ptr<Memory>> spares_;
};

struct Table {
  std::string name;
  Index rows = 0;  // 0 for any id.
  Index width = 0;
  Spares<Bags> spare_bags;
  Spares<AlignedRows> spare_rooms;
  std::deque<std::unique_ptr<Bags>> hints;  // Their ids are sorted already.
};

// One use of a table in a forward pass. A wrong argument is a std::invalid_argument, or a std::out_of_range.
class Lookup {
 public:
  // `unlearnt` is an id that is read, but gets no gradient.
  Lookup(std::shared_ptr<Table> table, const Bags::Given& given, std::optional<Index> unlearnt);
  Lookup(const Lookup&) = delete;
  ~Lookup();

  const Table& table() const { return *table_; }
  Bags& bags() const { return *bags_; }
  // It needs no lock.
  void sort_ids();
  bool is_sorted() const { return is_sorted_; }
  // For a hint: the look-up that it foretells need not sort its ids again. Nothing more may be done with it.
  void leave_for_later();

  // Once they are sorted, room for a row for each distinct id.
  Matrix rows();
  // Unless backward needs them.
  void drop_rows();
  // With how to write to it.
  std::pair<Matrix, Write> room_for_gradient();
  void gradient_written(bool is_finite);
  bool has_finite_gradient() const { return has_finite_gradient_; }
  ConstMatrix gradient() const { return gradient_ ? gradient_->view() : Matrix{}; }
  void clear_gradient() { table_->spare_rooms.give_back(gradient_); }

  bool known_only = false;  // See Store::Wanted.

 private:
  std::shared_ptr<Table> table_;
  std::unique_ptr<Bags> bags_;
  std::optional<Index> unlearnt_;
  bool has_weights_;
  bool is_sorted_ = false;
  bool has_finite_gradient_ = true;
  std::unique_ptr<AlignedRows> rows_;
  std::unique_ptr<AlignedRows> gradient_;
};

// These release the lock while they work.
void sort_ids(std::span<Lookup* const> lookups, Pooler& pooler, int threads);
// `out` has the bags of one look-up after the other.
void pool(std::span<Lookup* const> lookups, Matrix out, Pooler& pooler, int threads);
// It adds to their gradients.
void backward(std::span<Lookup* const> lookups, std::span<const ConstMatrix> out_gradients, Pooler& pooler,
              int threads);

}  // namespace congru::python
