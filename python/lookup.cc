#include "python/lookup.h"

#include <fmt/format.h>
#include <nanobind/nanobind.h>

#include <algorithm>
#include <stdexcept>

#include "ops/finite.h"

namespace congru::python {
namespace {

void check(const Table& table, const Bags::Given& given) {
  const auto refuse = [&](const std::string& fault) {
    throw std::invalid_argument(fmt::format("\"{}\": {}", table.name, fault));
  };
  if (table.rows > 0 && !all_below(given.ids, table.rows))
    throw std::out_of_range(fmt::format(
        "\"{}\" has no row {}; its ids are 0 to {}. For any id, make it with None rows", table.name,
        *std::ranges::find_if(given.ids, [&](Index id) { return id < 0 || id >= table.rows; }),
        table.rows - 1));
  const Ids starts = given.starts;
  if (starts.empty()) return;
  if (starts.front() != 0)
    refuse(fmt::format("the offsets begin with {}, but must begin with 0", starts.front()));
  if (const auto fall = std::ranges::is_sorted_until(starts); fall != starts.end())
    refuse(fmt::format("the offsets must ascend, but {} follows {}", *fall, *(fall - 1)));
  if (starts.back() > std::ssize(given.ids))
    refuse(fmt::format("the offsets reach {}, but there are only {} ids", starts.back(), given.ids.size()));
}

}  // namespace

Matrix AlignedRows::resize(Index rows, Index cols) {
  if (rows * cols > capacity_) {
    memory_.reset();
    capacity_ = rows * cols * 5 / 4;
    memory_.reset(static_cast<float*>(::operator new(capacity_* kFloatBytes, kLine)));
  }
  return view_ = {memory_.get(), rows, cols};
}

Lookup::Lookup(std::shared_ptr<Table> table, const Bags::Given& given, std::optional<Index> unlearnt)
    : table_(std::move(table)), unlearnt_(unlearnt), has_weights_(given.weights != nullptr) {
  check(*table_, given);
  bags_ = table_->spare_bags.take();
  bags_->assign(given);
  auto& hints = table_->hints;
  const auto hint = std::ranges::find_if(
      hints, [&](const auto& one) { return std::ranges::equal(one->ids(), bags_->ids()); });
  if (hint == hints.end()) return;
  std::swap(bags_->index(), (*hint)->index());
  is_sorted_ = true;
  table_->spare_bags.give_back(*hint);
  hints.erase(hint);
}

Lookup::~Lookup() {
  table_->spare_bags.give_back(bags_);
  table_->spare_rooms.give_back(rows_);
  clear_gradient();
}

void Lookup::sort_ids() {
  if (!std::exchange(is_sorted_, true)) bags_->index().build(bags_->ids());
}

void Lookup::leave_for_later() {
  constexpr std::size_t kMost = 4;
  auto& hints = table_->hints;
  hints.push_back(std::exchange(bags_, nullptr));
  if (hints.size() <= kMost) return;
  table_->spare_bags.give_back(hints.front());
  hints.pop_front();
}

Matrix Lookup::rows() {
  if (!rows_) (rows_ = table_->spare_rooms.take())->resize(std::ssize(bags_->distinct()), table_->width);
  return rows_->view();
}

void Lookup::drop_rows() {
  if (!has_weights_) table_->spare_rooms.give_back(rows_);
}

std::pair<Matrix, Write> Lookup::room_for_gradient() {
  if (gradient_) return {gradient_->view(), Write::kAdd};
  gradient_ = table_->spare_rooms.take();
  return {gradient_->resize(std::ssize(bags_->distinct()), table_->width), Write::kAssign};
}

void Lookup::gradient_written(bool is_finite) {
  has_finite_gradient_ = is_finite;
  if (!unlearnt_) return;
  const Ids ids = bags_->distinct();
  const Matrix rows = gradient_->view();
  const auto [first, end] = std::equal_range(ids.begin(), ids.end(), *unlearnt_);
  std::fill_n(rows.row(first - ids.begin()), (end - first) * rows.cols, 0.0F);
  has_finite_gradient_ = is_finite || all_finite(std::span(rows.data, rows.size()));
}

void sort_ids(std::span<Lookup* const> lookups, Pooler& pooler, int threads) {
  constexpr Index kFloatsEachId = 32;  // In the time that it takes.
  Index ids = 0;
  for (const Lookup* lookup : lookups) ids += lookup->is_sorted() ? 0 : std::ssize(lookup->bags().ids());
  const nanobind::gil_scoped_release unlocked;
  pooler.each(std::ssize(lookups), ids * kFloatsEachId, threads, [&](Index at) { lookups[at]->sort_ids(); });
}

void pool(std::span<Lookup* const> lookups, Matrix out, Pooler& pooler, int threads) {
  std::vector<RowSums> tasks;
  Range own;
  for (Lookup* lookup : lookups) {
    Bags& bags = lookup->bags();
    own = {own.end(), bags.count()};
    if (own.end() > out.rows || out.cols != lookup->table().width)
      throw std::invalid_argument("the output must have a row for each bag");
    if (bags.mode() == Bags::kMax) {
      bags.pool_maxima(lookup->rows(), out.row_range(own));
    } else {
      tasks.push_back(bags.forward(lookup->rows(), out.row_range(own)));
    }
  }
  {
    const nanobind::gil_scoped_release unlocked;
    pooler.sum(tasks, threads);
  }
  for (Lookup* lookup : lookups) lookup->drop_rows();
}

void backward(std::span<Lookup* const> lookups, std::span<const ConstMatrix> out_gradients, Pooler& pooler,
              int threads) {
  std::vector<RowSums> tasks;
  std::vector<Lookup*> summed;
  for (std::size_t at = 0; at < lookups.size(); ++at) {
    Lookup& lookup = *lookups[at];
    const ConstMatrix of_bags = out_gradients[at];
    if (of_bags.rows != lookup.bags().count() || of_bags.cols != lookup.table().width)
      throw std::invalid_argument("the gradient must have a row for each bag");
    const auto [gradient, write] = lookup.room_for_gradient();
    if (lookup.bags().mode() == Bags::kMax) {
      lookup.bags().backward_of_maxima(of_bags, gradient, write);
      lookup.gradient_written(all_finite(std::span(gradient.data, gradient.size())));
    } else {
      tasks.push_back(lookup.bags().backward(of_bags, gradient, write));
      summed.push_back(&lookup);
    }
  }
  const nanobind::gil_scoped_release unlocked;
  const std::vector<char> are_finite = pooler.sum(tasks, threads);
  for (std::size_t at = 0; at < summed.size(); ++at) summed[at]->gradient_written(are_finite[at] != 0);
}

}  // namespace congru::python
