#include "worker/layers/table.h"

#include "ops/tensor.h"

namespace congru {

void Table::declare(ModelInfo& model_info, ParameterSpec spec) {
  Workload& work = model_info.workload;
  work.need({Operation::kLookup, spec.by_rows()});
  work.need({Operation::kNorm, spec.by_rows()});
  work.need({Operation::kUpdate, spec.by_rows()});
  // A looked-up row has a gradient and a merged one.
  work.activation_floats += {3 * spec.cols()};
  if (spec.by_rows()) work.row_floats += {spec.cols()};
  model_info.parameters.push_back(std::move(spec));
}

Table::Table(Device& device, const ModelInfo& model_info, std::string_view name)
    : device_(device),
      id_(model_info.find(name)),
      by_rows_(model_info.parameters[id_].by_rows()),
      frozen_(model_info.parameters[id_].frozen),
      values_(device),
      gradient_(device),
      merged_(device, model_info.parameters[id_].rows(), model_info.parameters[id_].cols()) {}

void Table::request(const RowIndex& index, std::vector<Lookup>& lookups) const {
  if (by_rows_) lookups.push_back({id_, &index});
}

Matrix Table::look_up(Parameters& parameters, const RowIndex& index) {
  const Matrix values = values_.resize(std::ssize(index.ids()), cols());
  if (by_rows_) {
    parameters.gather({id_, &index}, values);
  } else {
    device_.gather_rows(parameters.dense(id_), index.ids(), values);
  }
  return values;
}

void Table::push(Parameters& parameters, const RowIndex& index, Write write) {
  if (frozen_) return by_rows_ ? parameters.push(id_, merged_) : parameters.push(id_);
  merged_.assign(index, gradient_.view());
  if (by_rows_) return parameters.push(id_, merged_);
  const Matrix dense = parameters.gradient(id_);
  if (write == Write::kAssign) device_.zero(dense);
  add(dense, merged_);
  parameters.push(id_);
}

}  // namespace congru
