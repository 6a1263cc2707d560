#pragma once

#include <bitset>
#include <functional>
#include <string>

#include "data/tables/times.h"
#include "job/job.h"

namespace congru {

// Reads one file's times. Only all of them together tell whether 01/02/2024 is in January.
class TimeColumn {
 public:
  // Goes through the whole file's times, with their lines.
  using Survey = std::function<void(const std::function<void(std::string_view, Index)>&)>;

  // `earlier` is what other files of the job turned out to have. `survey` is called once, if a time is
  // ambiguous.
  TimeColumn(std::string file, const DataSpec& data, DateOrder earlier, Survey survey)
      : file_(std::move(file)), data_(data), survey_(std::move(survey)), order_(earlier) {}

  // What stays ambiguous is a UsageError.
  Time read(std::string_view text, Index line);
  // Refuses what only all times together show.
  void finish();
  DateOrder order() const { return order_; }
  TimeForm form() const { return form_; }

 private:
  struct Witness {
    Index line = 0;
    std::string text;
  };

  // Rules out the readings that do not fit it. It returns nothing if the others disagree.
  std::optional<Time> narrow(std::string_view text, Index line);
  std::size_t choose_reading();

  std::string file_;
  const DataSpec& data_;
  Survey survey_;
  DateOrder order_;
  TimeForm form_ = TimeForm::kNumber;
  std::bitset<kReadings> possible_ = ~0U;
  Index count_ = 0;
  Witness narrowed_by_;  // The first time, or the last that ruled a reading out.
  // Of the times whose readings disagree.
  Index doubts_ = 0;
  Index doubts_with_point_ = 0;
  Witness first_doubt_;
  std::array<std::pair<Time, Time>, kReadings> spans_{};
  bool day_is_in_doubt_ = false;
  bool all_end_in_years_ = true;
};

}  // namespace congru
