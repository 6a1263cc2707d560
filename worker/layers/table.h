#pragma once

#include <string_view>
#include <vector>

#include "comm/parameters.h"

namespace congru {

// A parameter that is used by rows, such as an embedding, whichever way it is stored.
class Table {
 public:
  static void declare(ModelInfo& model_info, ParameterSpec spec);

  Table(Device& device, const ModelInfo& model_info, std::string_view name);

  ParameterId id() const { return id_; }
  Index rows() const { return merged_.rows(); }
  Index cols() const { return merged_.cols(); }
  bool by_rows() const { return by_rows_; }

  // Adds to `lookups` what must be pulled before `look_up`.
  void request(const RowIndex& index, std::vector<Lookup>& lookups) const;
  // A row for each id, valid until the next call.
  Matrix look_up(Parameters& parameters, const RowIndex& index);
  // Room for the gradient of what `look_up` returned or, in a carried table, for its new values.
  Matrix gradient() { return gradient_.resize(values_.rows(), cols()); }
  // With Write::kAdd, a dense table keeps the gradient that another layer wrote for it.
  void push(Parameters& parameters, const RowIndex& index, Write write = Write::kAssign);

 private:
  Device& device_;
  ParameterId id_;
  bool by_rows_;
  bool frozen_;
  Dense values_;
  Dense gradient_;
  RowSparse merged_;
};

}  // namespace congru
