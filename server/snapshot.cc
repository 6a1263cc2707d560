#include "server/snapshot.h"

#include <algorithm>
#include <thread>

#include "job/layout.h"
#include "ops/bfloat16_rows.h"
#include "ops/finite.h"
#include "saves/old_formats.h"

namespace congru {

std::shared_ptr<FrozenRows> Snapshot::freeze(FrozenRows::Live live) {
  return frozen_.emplace_back(std::make_shared<FrozenRows>(std::move(live), mutex_));
}

void Snapshot::add_floats(NamedShape tensor, const ParameterSpec* parameter,
                          const std::function<void(Range rows, float* out)>& read) {
  const Index rows = tensor.shape.at(0);
  const Index cols = tensor.shape.at(1);
  const ElementType type = tensor.type;
  tensors_.push_back(tensor);
  for (Index first = 0; first < rows; first += rows_each_part(cols)) {
    add_task([=, this, part = chunk(rows, first, rows_each_part(cols))] {
      values_.resize(part.count * cols);
      read(part, values_.data());
      if (parameter != nullptr && !parameter->is_plain_sum() && !all_finite(values_))
        throw Error("{} is no longer finite; lower the rate, or clip the gradient (train.rate, train.clip)",
                    parameter->name);
      if (type == ElementType::kBf16) pack_bfloat16(values_, values_.data());
      file().write(std::as_bytes(std::span(values_)).first(values_.size() * bytes_of(type)));
    });
  }
  // Readers need the next tensor aligned as floats are.
  if (tensor.bytes() % kFloatBytes == 0) return;
  tensors_.push_back({tensor.name + "-padding", {1}, type});
  add_task([this] { file().write(std::array<std::byte, kBfloat16Bytes>{}); });
}

void Snapshot::add_numbers(std::string name, Index count, std::shared_ptr<const std::vector<Index>> numbers) {
  tensors_.push_back({std::move(name), {count}, ElementType::kI64});
  if (count > 0)
    add_task([this, numbers = std::move(numbers)] { file().write(std::as_bytes(std::span(*numbers))); });
}

Digest& Snapshot::digest_of(const ParameterSpec& parameter) {
  return saved_->digests[without_compiler_prefix(parameter.name)];
}

void Snapshot::add_digest(const ParameterSpec& table) {
  const auto numbers = std::make_shared<std::vector<Index>>();
  add_task([numbers, &digest = digest_of(table)] {
    *numbers = {static_cast<Index>(digest.sum), digest.rows};
  });
  add_numbers(tensor_name(table.name, kDigestField, 0), 2, numbers);
}

Index Snapshot::bytes() const {
  Index total = 0;
  for (const auto& rows : frozen_) total += rows->bytes();
  return total;
}

Index Snapshot::peak_bytes() {
  const std::lock_guard lock(mutex_);
  return std::max(peak_bytes_, bytes());
}

std::unique_lock<std::mutex> Snapshot::wait_for_room(const std::function<Index()>& bytes_needed) {
  for (Index seen = next_task_;;) {
    std::unique_lock lock(mutex_);
    peak_bytes_ = std::max(peak_bytes_, bytes());
    if (is_written() || bytes() + bytes_needed() <= most_bytes_) return lock;
    lock.unlock();
    // There may be no other thread to write. If there is, waiting for its lock could last to the file's end.
    if (const std::unique_lock writing(writing_, std::try_to_lock); writing) {
      do_task();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    if (const Index done = next_task_; std::exchange(seen, done) != done) progressed_();
  }
}

void Snapshot::detach() {
  const auto lock = wait_for_room([&] {
    Index needed = 0;
    for (const auto& rows : frozen_) needed += rows->bytes_to_keep(rows->rows());
    return needed;
  });
  for (const auto& rows : frozen_) rows->keep_all();
}

ShardWriter& Snapshot::file() {
  return file_ ? *file_ : file_.emplace(path_, tensors_, Metadata{{kShareKey, share_}});
}

void Snapshot::do_task() noexcept {
  if (is_written()) return;
  try {
    std::exchange(tasks_[next_task_], nullptr)();
  } catch (...) {
    // No update waits any more, and `write_next` reports it.
    error_ = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  next_task_ = error_ ? std::ssize(tasks_) : next_task_ + 1;
  if (!is_written()) return;
  for (const auto& rows : frozen_) rows->give_up();
}

bool Snapshot::write_next() {
  const std::lock_guard writing(writing_);
  do_task();
  if (error_) std::rethrow_exception(error_);
  if (!is_written()) return true;
  saved_->bytes += file().size();
  saved_->checksum = file().finish();
  return false;
}

}  // namespace congru
