#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace congru {

// The weights of a folder's newest checkpoint, read in place from its files, and checked against its digest.
// Any number of threads, and a forked child, may use it. Each call sees exactly one step.
//
// Every failure is a std::runtime_error that says what to do, and leaves it usable.
class SavedModel {
 public:
  // Each parameter is read as a matrix, with a row for each index of its first dimension.
  struct Size {
    std::int64_t rows = 0;
    std::int64_t columns = 0;
  };
  // `count` for each query, the largest first.
  struct Top {
    std::int64_t count = 0;
    std::vector<std::int64_t> ids;
    std::vector<float> scores;
  };

  // `folder` is a program's or a built-in run's, as a path or a URL. `on_remark` is told of a damaged
  // checkpoint.
  explicit SavedModel(const std::filesystem::path& folder,
                      std::function<void(const std::string&)> on_remark = {});
  SavedModel(SavedModel&& other) noexcept;
  SavedModel& operator=(SavedModel&& other) noexcept;
  ~SavedModel();

  // Moves to the newest sound checkpoint, while other threads go on. It returns whether it has moved.
  bool refresh();
  // One that stays at the present step, for several calls that must agree.
  SavedModel snapshot() const;

  std::int64_t step() const;
  std::string digest() const;
  std::vector<std::string> names() const;
  Size size(std::string_view name) const;
  // Those that have a row, ascending.
  std::vector<std::int64_t> ids(std::string_view name) const;

  // All rows, in the order of their ids.
  std::vector<float> pull(std::string_view name) const;
  // In a table for any id, one without a row reads as zeros.
  std::vector<float> pull(std::string_view name, std::span<const std::int64_t> ids) const;
  void pull(std::string_view name, std::span<const std::int64_t> ids, std::span<float> out) const;
  // The `k` rows with the largest dot products, for each of the queries, which lie one after the other. Of
  // equal ones, the lowest id comes first. 0 threads means all cores.
  Top top(std::string_view name, std::span<const float> queries, std::int64_t k, int threads = 0) const;

 private:
  struct State;

  explicit SavedModel(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace congru
