#pragma once

#include "server/frozen_rows.h"
#include "server/row_cache.h"

namespace congru {

// A row's slots, one after the other: as floats, and as the 32-bit words in which they are kept.
struct RowForm {
  std::vector<Range> floats;
  std::vector<Range> words;
  bool is_bf16 = false;  // The first slot.

  void add_slot(Index width, Index stored) {
    floats.push_back({all_floats(), width});
    words.push_back({all_words(), stored});
  }
  int slots() const { return static_cast<int>(floats.size()); }
  Index all_floats() const { return floats.empty() ? 0 : floats.back().end(); }
  Index all_words() const { return words.empty() ? 0 : words.back().end(); }
};

// The values of a store's rows, by place. It takes and gives float32, whatever they are kept in, and
// wherever.
class StoredRows {
 public:
  // A slot's words, with a row for each place.
  using InMemory = std::function<Matrix(int slot)>;

  // With a `cache`, the rows are there. `key` is for the random numbers of rounding.
  StoredRows(Device& device, RowForm form, InMemory in_memory, RowCache* cache = nullptr,
             std::uint64_t key = 0);

  const RowForm& form() const { return form_; }
  RowCache* cache() const { return cache_; }
  // For so many places. A disk that lacks the room is an Error.
  void reserve(Index places);
  // For places that have just got a row. In memory, whoever gave them has zeroed them.
  void clear(Ids places);

  void gather(Ids places, int slot, Matrix out);
  // It rounds to the nearest.
  void scatter(Ids places, int slot, ConstMatrix values);
  // It rounds at random, by the key, the ids and the step, so that small changes count on average.
  void update(Ids places, Ids ids, const UpdateRule& rule, ConstMatrix gradient, const float* scale,
              Index step);

  // Whole slots, into the host's memory. These two are for a snapshot's thread too.
  void peek(Ids places, Range cols, Matrix out) const;
  void wait_for_disk(Ids places) const;

 private:
  bool is_packed(int slot) const { return form_.is_bf16 && slot == 0; }
  Matrix words_of(int slot) const;
  template <class Work>
  void visit(Ids places, RowCache::Use use, const Work& work);
  void read(Ids rows, int slot, Matrix out);
  void write(Ids rows, int slot, ConstMatrix values);

  Device& device_;
  RowForm form_;
  InMemory in_memory_;
  RowCache* cache_;
  std::uint64_t key_;
  Dense packed_{device_};
  Dense unpacked_{device_};
  std::vector<Index> in_order_;
};

}  // namespace congru
