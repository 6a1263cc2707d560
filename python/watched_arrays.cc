#include <nanobind/stl/vector.h>

#include "base/checksum.h"
#include "python/arrays.h"
#include "python/bindings.h"

namespace congru::python {
namespace {

// Finds out which arrays a program has written to, without a copy of them.
class WatchedArrays {
 public:
  explicit WatchedArrays(std::vector<Array> arrays) : arrays_(std::move(arrays)), marks_(arrays_.size()) {
    for (const Array& array : arrays_) on_host<float>(array, "a watched array");
  }

  void mark() {
    for (std::size_t at = 0; at < arrays_.size(); ++at) marks_[at] = checksum_at(at);
  }

  // Since `mark`.
  std::vector<std::size_t> changed() const {
    std::vector<std::size_t> places;
    for (std::size_t at = 0; at < arrays_.size(); ++at) {
      if (marks_[at] != checksum_at(at)) places.push_back(at);
    }
    return places;
  }

 private:
  std::uint64_t checksum_at(std::size_t at) const {
    return hash_of(std::span(static_cast<const std::byte*>(arrays_[at].data()), arrays_[at].nbytes()));
  }

  std::vector<Array> arrays_;
  std::vector<std::uint64_t> marks_;
};

}  // namespace

void bind_watched_arrays(nb::module_& module) {
  nb::class_<WatchedArrays>(module, "WatchedArrays")
      .def(nb::init<std::vector<Array>>())
      .def("mark", &WatchedArrays::mark)
      .def("changed", &WatchedArrays::changed);
}

}  // namespace congru::python
