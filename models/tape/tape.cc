#include "models/tape/tape.h"

#include <algorithm>

namespace congru {

void Tape::begin_training(const Dropout& dropout) {
  begin_inference();
  training_ = true;
  dropout_ = dropout;
}

void Tape::begin_inference() {
  training_ = false;
  dropout_ = {};
  nodes_.clear();
  buffers_.clear();
  parts_.clear();
  inputs_.clear();
  grus_.clear();
  std::ranges::fill(usages_, Usage{});
  losses_ = predictions_ = classes_ = 0;
}

Tensor Tape::add_buffer(Buffer buffer) {
  buffer.first_tensor = std::ssize(parts_);
  parts_.push_back({std::ssize(buffers_), {0, buffer.shape.rows}});
  return {*this, buffers_.emplace_back(buffer).first_tensor};
}

Tensor Tape::parameter(ParameterId id) {
  const ParameterSpec& spec = model_info_.parameters[id];
  Index& tensor = usages_[id].tensor;
  if (tensor < 0) tensor = add_buffer({.shape = {spec.rows(), spec.cols()}, .parameter = id}).number();
  return {*this, tensor};
}

Tensor Tape::constant(ConstMatrix values) {
  return add_buffer({.shape = {values.rows, values.cols}, .data = values.data, .is_constant = true});
}

Tensor Tape::record(Node node, std::span<const Tensor> inputs, std::optional<Shape2d> output,
                    std::optional<Shape2d> second_output) {
  node.inputs = {std::ssize(inputs_), std::ssize(inputs)};
  for (const Tensor input : inputs) inputs_.push_back(input.number());
  const Tensor first = output ? Tensor(*this, std::ssize(parts_)) : Tensor();
  std::size_t place = 0;
  for (const std::optional<Shape2d>& shape : {output, second_output}) {
    if (!shape) continue;
    node.outputs.at(place++) = std::ssize(buffers_);
    add_buffer({.shape = *shape, .is_constant = !node.backward});
  }
  nodes_.push_back(node);
  return first;
}

Tensor Tape::append_rows(Index node, const RowIndex& ids) {
  const Index number = nodes_[node].outputs[0];
  Buffer& buffer = buffers_[number];
  Index last = buffer.first_tensor;
  while (parts_[last].next_in_buffer >= 0) last = parts_[last].next_in_buffer;
  const Part added{number, {buffer.shape.rows, std::ssize(ids.ids())}, -1, &ids};
  buffer.shape.rows = added.rows.end();
  if (parts_[last].ids != nullptr) {
    last = parts_[last].next_in_buffer = std::ssize(parts_);
    parts_.emplace_back();
  }
  parts_[last] = added;
  return {*this, last};
}

Dropout Tape::next_dropout() {
  const Dropout next = dropout_;
  ++dropout_.site;
  return next;
}

Index Tape::add_loss(Index predictions, Index classes) {
  predictions_ += predictions;
  classes_ = std::max(classes_, classes);
  return losses_++;
}

}  // namespace congru
