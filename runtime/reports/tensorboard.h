#pragma once

#include <string_view>
#include <vector>

#include "models/kind.h"

namespace congru {

// Writes a new file of TensorBoard's events into a folder.
class TensorBoard {
 public:
  explicit TensorBoard(const Path& folder);

  // As "group/key".
  void add(Index step, std::string_view group, const std::vector<Figure>& figures);
  // TensorBoard then hides what this file and earlier ones say of later steps.
  void go_back_to(Index step);
  void close() { file_.close(); }

 private:
  void write(std::string_view event);

  File file_;
};

}  // namespace congru
