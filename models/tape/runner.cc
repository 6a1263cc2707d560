#include "models/tape/runner.h"

#include <algorithm>

namespace congru {

TapeRunner::TapeRunner(Device& device, const ModelInfo& model_info)
    : device_(device), tape_(model_info), arena_(device), pushed_(model_info.parameters.size()) {
  for (const ParameterSpec& spec : model_info.parameters)
    rows_.emplace_back(device, spec.rows(), spec.cols());
}

Softmax& TapeRunner::softmax(Index loss) {
  while (std::ssize(softmaxes_) <= loss) softmaxes_.emplace_back(device_);
  return softmaxes_[loss];
}

Gru& TapeRunner::gru(ParameterId first_weight, Index run, const GruShape& shape) {
  std::unique_ptr<Gru>& gru = grus_[{first_weight, run}];
  if (!gru) gru = device_.make_gru(shape);
  return *gru;
}

std::span<const Lookup> TapeRunner::prepare(bool has_new_weights) {
  has_new_weights_ = has_new_weights;
  if (const Index floats = plan_.make(tape_, makes_a_graph() && tape_.is_ragged()); floats > arena_.cols()) {
    // The old memory goes first.
    arena_ = Dense(device_);
    arena_.resize(1, with_spare_room(floats));
  }
  next_node_ = 0;
  if (tape_.is_training()) {
    for (RowSparse& rows : rows_) rows.clear();
  }
  return lookups_.find(tape_);
}

bool TapeRunner::can_advance(const Parameters& parameters) const {
  if (parameters.state() == PullState::kArrived) return true;
  // A graph is launched whole.
  return !makes_a_graph() && next_node_ < std::ssize(tape_.nodes()) &&
         parameters.arrived_before(plan_.step(next_node_).parameters_needed);
}

void TapeRunner::begin_graph() {
  weights_.clear();
  for (const Tape::Buffer& buffer : tape_.buffers()) {
    if (buffer.parameter >= 0) weights_.push_back(parameters_->dense(buffer.parameter).data);
  }
  device_.begin_training({weights_, has_new_weights_, tape_.is_ragged()});
}

bool TapeRunner::advance(Parameters& parameters) {
  parameters_ = &parameters;
  if (makes_a_graph() && can_advance(parameters)) begin_graph();
  for (; next_node_ < std::ssize(tape_.nodes()) && can_advance(parameters); ++next_node_) {
    if (const Action& forward = tape_.nodes()[next_node_].forward) forward(NodeCall(*this, next_node_));
  }
  if (parameters.state() != PullState::kArrived) return false;
  if (tape_.is_training()) backward();
  if (makes_a_graph()) device_.end_training();
  return true;
}

void TapeRunner::backward() {
  parameters_->set_tokens(tape_.predictions());
  pushed_.assign(pushed_.size(), false);
  for (Index node = std::ssize(tape_.nodes()) - 1; node >= 0; --node) {
    if (plan_.step(node).goes_backward) backward_of(node);
  }
  for (ParameterId id = 0; id < std::ssize(pushed_); ++id) {
    if (pushed_[id]) continue;
    const ParameterSpec& spec = tape_.model_info().parameters[id];
    if (!spec.by_rows() && !spec.frozen) device_.zero(parameters_->gradient(id));
    push(id);
  }
  parameters_->end_slice();
}

void TapeRunner::backward_of(Index node) {
  const Node& own = tape_.nodes()[node];
  const Index first_output = own.outputs[0] < 0 ? -1 : tape_.buffers()[own.outputs[0]].first_tensor;
  for (Index tensor = first_output; tensor >= 0; tensor = tape_.parts()[tensor].next_in_buffer) {
    if (!plan_.has_gradient(tensor)) device_.zero(gradient(tensor));
  }
  for (Index place = own.inputs.first; place < own.inputs.end(); ++place) {
    if (plan_.input(place).zero_first) device_.zero(gradient(tape_.inputs()[place]));
  }
  const NodeCall call(*this, node);
  own.backward(call);
  for (Index place = own.inputs.first; place < own.inputs.end(); ++place) {
    const Index tensor = tape_.inputs()[place];
    if (plan_.input(place).spare_block >= 0)
      device_.copy(call.in_gradient(place - own.inputs.first).matrix, gradient(tensor), Write::kAdd);
    if (plan_.input(place).is_last_use) push(tape_.buffers()[tape_.parts()[tensor].buffer].parameter);
  }
  for (ParameterId id = 0; id < std::ssize(rows_); ++id) {
    if (tape_.usages()[id].lookup == node && tape_.model_info().parameters[id].by_rows()) push(id);
  }
}

void TapeRunner::push(ParameterId id) {
  pushed_[id] = true;
  tape_.model_info().parameters[id].by_rows() ? parameters_->push(id, rows_[id]) : parameters_->push(id);
}

Score TapeRunner::score() {
  Score total{.tokens = tape_.predictions()};
  // Backward began with the last, so its wait covers the others'.
  for (Index loss = 0; loss < tape_.losses(); ++loss) total.loss += softmax(loss).total_loss();
  return total;
}

// Only an operation's outputs are ever written to, and those are in the arena.
Matrix TapeRunner::part_of(const float* buffer, Index tensor) const {
  const Tape::Part& part = tape_.parts()[tensor];
  const Shape2d shape = tape_.buffers()[part.buffer].shape;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  return Matrix{const_cast<float*>(buffer), shape.rows, shape.cols}.row_range(part.rows);
}

Matrix TapeRunner::value(Index tensor) {
  if (tensor < 0) return {};
  const Index number = tape_.parts()[tensor].buffer;
  const Tape::Buffer& buffer = tape_.buffers()[number];
  if (buffer.parameter >= 0) return part_of(parameters_->dense(buffer.parameter).data, tensor);
  const Index own = plan_.buffer(number).value_block;
  return part_of(own < 0 ? buffer.data : block(own), tensor);
}

Matrix TapeRunner::gradient(Index tensor) {
  const Index number = tape_.parts()[tensor].buffer;
  const ParameterId parameter = tape_.buffers()[number].parameter;
  return parameter >= 0 ? parameters_->gradient(parameter)
                        : part_of(block(plan_.buffer(number).gradient_block), tensor);
}

Matrix NodeCall::whole(Index buffer, Index block) const {
  if (block < 0) return {};
  const Shape2d shape = runner_.tape_.buffers()[buffer].shape;
  return {runner_.block(block), shape.rows, shape.cols};
}

Matrix NodeCall::out(std::size_t place) const {
  const Index buffer = node_.outputs.at(place);
  return buffer < 0 ? Matrix{} : whole(buffer, runner_.plan_.buffer(buffer).value_block);
}

Matrix NodeCall::out_gradient(std::size_t place) const {
  const Index buffer = node_.outputs.at(place);
  return buffer < 0 ? Matrix{} : whole(buffer, runner_.plan_.buffer(buffer).gradient_block);
}

NodeCall::Gradient NodeCall::in_gradient(Index place) const {
  const Index tensor = tensor_at(place);
  if (tensor < 0) return {};
  const TapePlan::Input& input = runner_.plan_.input(node_.inputs.first + place);
  Matrix matrix = runner_.gradient(tensor);
  if (input.spare_block >= 0) matrix.data = runner_.block(input.spare_block);
  return {matrix, input.write};
}

bool NodeCall::needs_gradient(Index place) const {
  const Index tensor = tensor_at(place);
  return tensor >= 0 && !runner_.tape_.buffers()[runner_.tape_.parts()[tensor].buffer].is_constant;
}

Matrix NodeCall::scratch(Shape2d shape) const {
  return {runner_.block(runner_.plan_.step(number_).scratch_block), shape.rows, shape.cols};
}

}  // namespace congru
