#pragma once

#include "ops/matrix.h"
#include "python/arrays.h"

namespace congru::python {

// Reads PyTorch's tensors through their methods, which takes a tenth of the time that making an array of one
// does. Any that is not an ordinary one of the right type on the CPU goes through a function that makes one.
class Tensors {
 public:
  struct Numbers {
    nb::object owner;
    Ids values;
    Index dimensions = 0;
    Index length = 0;  // Of the first.
  };
  struct Floats {
    nb::object owner;
    Matrix values;
  };

  // The functions are as_numbers(table, what, given) and as_floats(given).
  Tensors(nb::handle torch, nb::object as_numbers, nb::object as_floats);

  Numbers numbers(nb::handle given, const std::string& table, const char* what) const;
  // Only its rows may lie apart, as in a slice of a concatenation.
  Floats matrix(nb::handle given) const;

 private:
  // Null unless it is an ordinary tensor.
  void* data_of(nb::handle given, nb::handle type) const;

  nb::object tensor_, int64_, float32_, as_numbers_, as_floats_;
  nb::object dtype_, is_cpu_, is_neg_, is_contiguous_, data_ptr_, shape_, stride_;  // Names.
};

}  // namespace congru::python
