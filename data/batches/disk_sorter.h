#pragma once

#include <algorithm>
#include <optional>
#include <queue>
#include <vector>

#include "data/batches/array_file.h"

namespace congru {

// Sorts more records than memory holds: in runs that do fit, which go to a file and are merged. Records have
// operator<, and no two are equal.
template <class Record>
class DiskSorter {
 public:
  explicit DiskSorter(Path file, Index run_length = 1 << 19)
      : path_(std::move(file)), run_length_(run_length) {}

  void add(const Record& record) {
    if (std::ssize(run_) == run_length_) spill();
    run_.push_back(record);
  }

  // In order. It can be called once.
  template <class Visit>
  void each(const Visit& visit) {
    if (!file_) {
      std::sort(run_.begin(), run_.end());
      for (const Record& record : std::exchange(run_, {})) visit(record);
      return;
    }
    spill();
    run_ = std::vector<Record>();
    file_->finish();
    const MappedArray<Record> mapped(path_);
    using Run = std::span<const Record>;
    const auto later = [](Run one, Run other) { return other.front() < one.front(); };
    std::priority_queue<Run, std::vector<Run>, decltype(later)> runs(later);
    for (Index first = 0; first < file_->size(); first += run_length_)
      runs.push(mapped.values().subspan(first, chunk(file_->size(), first, run_length_).count));
    for (Index done = 1; !runs.empty(); ++done) {
      const Run run = runs.top();
      runs.pop();
      visit(run.front());
      if (run.size() > 1) runs.push(run.subspan(1));
      if (done % run_length_ == 0) mapped.drop_pages();
    }
    std::filesystem::remove(path_);
  }

  Index bytes_held() const { return run_length_ * static_cast<Index>(sizeof(Record)); }

 private:
  void spill() {
    std::sort(run_.begin(), run_.end());
    if (!file_) file_.emplace(path_);
    file_->append(run_);
    run_.clear();
  }

  Path path_;
  Index run_length_;
  std::vector<Record> run_;
  std::optional<ArrayWriter<Record>> file_;
};

}  // namespace congru
