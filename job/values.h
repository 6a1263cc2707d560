#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "job/settings.h"

// Reads a setting as one type. A value of another type or out of range is a UsageError that says where it
// was given and what would do.

namespace congru {

struct Bounds {
  double lowest = 0;
  double highest = 0;
  bool highest_allowed = true;
};

[[noreturn]] void refuse(const Setting& setting, std::string_view wanted);

// A single value counts as a list of one.
std::vector<Setting> items_of(const Setting& setting);
std::vector<Setting> fields_of(const Setting& table);

bool is_none(const Setting& setting);
bool read_flag(const Setting& setting);
Index read_integer(const Setting& setting, Index lowest, Index highest);
double read_number(const Setting& setting, Bounds bounds);
// Such as "64 GiB" or "1.5TB".
Index read_bytes(const Setting& setting);
std::string read_text(const Setting& setting);
// Whatever its letter case.
std::size_t read_choice(const Setting& setting, std::span<const std::string_view> names);
std::vector<Index> read_ordinals(const Setting& setting);

// A finished run's job may name files that are gone.
enum class Files : bool { kMustExist, kMayBeGone };

// Absolute, with patterns replaced by their matches in byte order.
std::vector<std::string> read_paths(const Setting& setting, Files files);
// Absolute. A folder without a trained model's job and vocabulary is refused.
std::string read_run_folder(const Setting& setting, Files files);

std::string ascii_lowercase(std::string_view text);

}  // namespace congru
