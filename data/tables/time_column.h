#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "data/tables/times.h"
#include "job/job.h"

namespace congru {

// Reads one file's times. Only all of them together tell whether 01/02/2024 is in January.
class TimeColumn {
 public:
  // `given` is the user's word. `earlier` is what other files of the job turned out to have.
  TimeColumn(std::string file, DateOrder given, DateOrder earlier)
      : file_(std::move(file)), given_(given), order_(earlier) {}

  void add(std::string_view text, Index line);
  // In the order added. What stays ambiguous is a UsageError.
  std::vector<Time> finish();
  DateOrder order() const { return order_; }
  TimeForm form() const { return form_; }
  bool has_whole_days() const { return form_ == TimeForm::kDate && !has_time_of_day_; }

 private:
  struct Witness {
    Index line = 0;
    std::string text;
  };
  struct Doubt {
    std::size_t at;
    std::array<Time, kReadings> readings;
  };

  Time span_of(std::size_t reading) const;
  std::size_t choose_reading();

  std::string file_;
  DateOrder given_;
  DateOrder order_;
  TimeForm form_ = TimeForm::kNumber;
  std::bitset<kReadings> possible_ = ~0U;
  bool all_end_in_years_ = true;
  std::vector<Time> times_;
  std::vector<Doubt> doubts_;
  Witness narrowed_by_;  // The first time, or the last that ruled a reading out.
  Witness first_doubt_;
  Witness first_rounded_;
  std::size_t rounded_ = 0;
  bool has_whole_scientific_ = false;  // Such as 1.713270001e+09.
  bool has_time_of_day_ = false;
};

}  // namespace congru
