#include "ops/gru_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "ops/check_values.h"
#include "ops/devices.h"

namespace congru {
namespace {

constexpr std::array<Index, 3> kGruLengths{3, 1, 2};  // As in a padded batch, all end early.
constexpr Index kGruLanes = kGruLengths.size();
constexpr Index kGruRows = 4 * kGruLanes;

enum class Pass : std::uint8_t { kRaggedTraining, kInference, kFullTraining };

// One small batch for a GRU, with the same values on any device.
class GruCase {
 public:
  GruCase(Device& device, const GruShape& shape)
      : device_(device), shape_(shape), given_(device), results_(device) {
    const double bound = 1 / std::sqrt(static_cast<double>(shape.hidden));
    const auto weight = [&](Index cols) {
      return given_.random(kGates * shape.hidden, cols, -bound, 2 * bound).data;
    };
    const auto gradient = [&](Index cols) { return results_.zeros(kGates * shape.hidden, cols).data; };
    for (Index cell = 0; cell < shape.cells(); ++cell) {
      const Index inputs = shape.input_of(cell / shape.directions());
      weights_.push_back({weight(inputs), weight(shape.hidden), weight(1), weight(1)});
      gradients_.push_back({gradient(inputs), gradient(shape.hidden), gradient(1), gradient(1)});
      matrices_.push_back(weights_.back().input);
    }
    const Index states = shape.cells() * shape.hidden;
    inputs_ = {given_.random(kGruRows, shape.input), given_.random(kGruRows, shape.input)};
    input_ = given_.zeros(kGruRows, shape.input);
    forward_ = {weights_,
                kGruLanes,
                {},
                input_,
                given_.random(kGruLanes, states),
                results_.zeros(kGruRows, shape.output()),
                results_.zeros(kGruLanes, states)};
    backward_ = {given_.random(kGruRows, shape.output()), given_.random(kGruLanes, states),
                 results_.zeros(kGruRows, shape.input), results_.zeros(kGruLanes, states), gradients_};
  }

  // Uses the fast paths that the device has at this moment.
  void make_gru() { gru_ = device_.make_gru(shape_); }

  CheckValues run(Pass pass, std::size_t input = 0) {
    results_.zero_all();
    device_.copy(inputs_.at(input), input_, Write::kAssign);
    forward_.lengths = pass == Pass::kFullTraining ? Ids() : Ids(kGruLengths);
    forward_.training = pass != Pass::kInference;
    if (pass == Pass::kInference) {
      gru_->forward(forward_);
    } else {
      train();
    }
    return results_.values();
  }

 private:
  void train() {
    device_.begin_training({matrices_});
    try {
      gru_->forward(forward_);
      gru_->backward(forward_, backward_);
    } catch (const Error&) {
      device_.end_training();
      throw;
    }
    device_.end_training();
  }

  Device& device_;
  GruShape shape_;
  CheckMatrices given_;
  CheckMatrices results_;
  std::vector<GruCell<const float>> weights_;
  std::vector<const float*> matrices_;  // The weights that are factors of products.
  std::vector<GruCell<float>> gradients_;
  std::array<Matrix, 2> inputs_;
  Matrix input_;
  GruForward forward_;
  GruBackward backward_;
  std::unique_ptr<Gru> gru_;
};

std::map<Pass, CheckValues> answers_of_cpu(const GruShape& shape, bool full_lanes) {
  const auto cpu = open_cpu(1);
  GruCase on_cpu(*cpu, shape);
  on_cpu.make_gru();
  const Pass training = full_lanes ? Pass::kFullTraining : Pass::kRaggedTraining;
  return {{training, on_cpu.run(training)}, {Pass::kInference, on_cpu.run(Pass::kInference)}};
}

// What is wrong with a new GRU of the device, as the rest of a sentence that begins with "it".
std::optional<std::string> fault_of(GruCase& tested, Pass pass, const CheckValues& on_cpu,
                                    Precision precision) {
  tested.make_gru();
  const CheckValues first = tested.run(pass);
  if (auto fault = disagreement(first, on_cpu, precision); fault || pass == Pass::kInference) return fault;
  // By now a graph is replayed. A worker that starts again must get the same bits.
  tested.run(pass, 1);
  if (tested.run(pass) != first) return "does not repeat its results";
  return std::nullopt;
}

// One of the model's GRUs, with the CPU's answers.
struct CheckedGru {
  CheckedGru(Device& device, const GruShape& own, bool full_lanes)
      : shape(own),
        paths(device.fast_paths(own)),
        on_cpu(answers_of_cpu(own, full_lanes)),
        tested(device, own) {}

  bool has(FastPath path) const { return std::ranges::count(paths, path) > 0; }

  GruShape shape;
  std::vector<FastPath> paths;
  std::map<Pass, CheckValues> on_cpu;
  GruCase tested;
};

class GruCheck {
 public:
  GruCheck(Device& device, Precision precision, const GruUses& uses)
      : device_(device), precision_(precision) {
    for (GruShape shape : uses.shapes) {
      // Further layers only repeat the second.
      shape.layers = std::min<Index>(shape.layers, 2);
      for (const FastPath path : grus_.emplace_back(device, shape, uses.full_lanes).paths) set(path, false);
    }
  }

  void set(FastPath path, bool on) {
    device_.set_fast_path(path, on ? FastPathMode::kOn : FastPathMode::kOff);
  }

  // Switches the path on if all GRUs that have it pass.
  bool try_out(FastPath path) {
    device_.set_fast_path(path, FastPathMode::kOnTrial);
    std::optional<std::string> fault;
    for (CheckedGru& gru : grus_) {
      if (!fault && gru.has(path)) fault = fault_on_trial(gru);
    }
    set(path, !fault);
    if (!fault) return true;
    // If it is the GPU that has failed, this throws.
    device_.wait();
    notes_.push_back(fmt::format("{} is not used, since it {}. That affects the speed and the rounding",
                                 name_of(path), *fault));
    return false;
  }

  // For those that have no other way to run.
  void require_standard_path(bool has_persistent_kernel) {
    for (CheckedGru& gru : grus_) {
      if (has_persistent_kernel && gru.has(FastPath::kPersistentKernel)) continue;
      if (const auto fault = fault_in(gru)) {
        throw failed_check(fmt::format("the {}GRU of {} units in {} {}",
                                       gru.shape.bidirectional ? "bidirectional " : "", gru.shape.hidden,
                                       name_of(precision_), *fault));
      }
    }
  }

  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::optional<std::string> fault_in(CheckedGru& gru) const {
    for (const auto& [pass, expected] : gru.on_cpu) {
      if (auto fault = fault_of(gru.tested, pass, expected, precision_)) return fault;
    }
    return std::nullopt;
  }

  std::optional<std::string> fault_on_trial(CheckedGru& gru) const {
    try {
      return fault_in(gru);
    } catch (const Error& error) {
      return fmt::format("does not run ({})", error.what());
    }
  }

  Device& device_;
  Precision precision_;
  std::deque<CheckedGru> grus_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> check_grus(Device& device, Precision precision, const GruUses& uses,
                                    WantedPaths wanted) {
  GruCheck check(device, precision, uses);
  const bool persistent = wanted.persistent_kernel && check.try_out(FastPath::kPersistentKernel);
  check.require_standard_path(persistent);
  if (wanted.graphs) check.try_out(FastPath::kGraphs);
  if (!persistent) return check.notes();
  // So small a batch would not reach cuDNN otherwise.
  check.set(FastPath::kPersistentKernel, false);
  check.try_out(FastPath::kCudnnForLargeBatches);
  check.set(FastPath::kPersistentKernel, true);
  return check.notes();
}

}  // namespace congru
