#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "saves/saved_pieces.h"
#include "server/frozen_rows.h"

namespace congru {

// Writes a shard file of some matrices as they are now, while later updates go on. It does so in short tasks,
// in order. An update waits while the copies that it needs would exceed `most_bytes`.
class Snapshot {
 public:
  // A delta goes on from its `parent`.
  Snapshot(Path path, std::string share, SavedShard parent, Index most_bytes,
           std::function<void()> progressed)
      : path_(std::move(path)),
        share_(std::move(share)),
        saved_(std::make_shared<SavedShard>(std::move(parent))),
        most_bytes_(most_bytes),
        progressed_(std::move(progressed)) {
    if (!std::exchange(saved_->checksum, "").empty()) ++saved_->deltas;
  }

  // First, what it is to write.

  std::shared_ptr<FrozenRows> freeze(FrozenRows::Live live);
  void add_task(std::function<void()> task) { tasks_.push_back(std::move(task)); }
  // `read` gives some of its rows. If it has a `parameter`, values that are not finite are an Error.
  void add_floats(NamedShape tensor, const ParameterSpec* parameter,
                  const std::function<void(Range rows, float* out)>& read);
  // They must be there when the tasks before are done.
  void add_numbers(std::string name, Index count, std::shared_ptr<const std::vector<Index>> numbers);
  // For tasks to add to.
  Digest& digest_of(const ParameterSpec& parameter);
  // After the rest of a table.
  void add_digest(const ParameterSpec& table);

  // Then, for the thread that changes the matrices. It waits until `bytes_needed()` more fit, or all is
  // written, and returns the lock for FrozenRows::keep.
  std::unique_lock<std::mutex> wait_for_room(const std::function<Index()>& bytes_needed);
  // Copies or writes everything, for memory that no other thread may read.
  void detach();
  // The most that the copies have taken at once.
  Index peak_bytes();

  // For one thread, which may be another. It returns false once the file is whole.
  bool write_next();
  Index tasks_done() const { return next_task_; }
  // It has a checksum once the file is whole, and may be read only then, or when the writer has ended.
  std::shared_ptr<const SavedShard> saved() const { return saved_; }

 private:
  bool is_written() const { return next_task_ == std::ssize(tasks_); }
  Index bytes() const;
  // With `writing_` held, as for the next.
  void do_task() noexcept;
  ShardWriter& file();

  Path path_;
  std::string share_;
  std::shared_ptr<SavedShard> saved_;
  Index most_bytes_;
  std::function<void()> progressed_;
  std::vector<NamedShape> tensors_;
  std::vector<std::function<void()>> tasks_;
  std::atomic<Index> next_task_ = 0;

  std::mutex mutex_;  // Guards the matrices, and the next two.
  std::vector<std::shared_ptr<FrozenRows>> frozen_;
  Index peak_bytes_ = 0;

  std::mutex writing_;  // Guards the rest. It is taken before `mutex_`.
  std::optional<ShardWriter> file_;
  std::vector<float> values_;
  std::exception_ptr error_;
};

}  // namespace congru
