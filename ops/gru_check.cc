#include "ops/gru_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ops/check_values.h"
#include "ops/devices.h"

namespace congru {
namespace {

constexpr std::array<Index, 3> kGruLengths{4, 1, 3};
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
    gru_->forward(forward_);
    if (forward_.training) gru_->backward(forward_, backward_);
    return results_.values();
  }

 private:
  Device& device_;
  GruShape shape_;
  CheckMatrices given_;
  CheckMatrices results_;
  std::vector<GruCell<const float>> weights_;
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
  // A graph is captured in the second pass, and only replayed in the third. A worker that starts again must
  // get the same bits.
  tested.run(pass, 1);
  if (tested.run(pass) != first) return "does not repeat its results";
  return std::nullopt;
}

std::optional<std::string> fault_of(GruCase& tested, const std::map<Pass, CheckValues>& on_cpu,
                                    Precision precision) {
  for (const auto& [pass, expected] : on_cpu) {
    if (auto fault = fault_of(tested, pass, expected, precision)) return fault;
  }
  return std::nullopt;
}

std::optional<std::string> fault_of_fast_path(GruCase& tested, const std::map<Pass, CheckValues>& on_cpu,
                                              Precision precision) {
  try {
    return fault_of(tested, on_cpu, precision);
  } catch (const Error& error) {
    return fmt::format("does not run ({})", error.what());
  }
}

}  // namespace

std::vector<std::string> check_grus(Device& device, Precision precision, const GruUses& uses) {
  std::map<FastPath, FastPathMode> verdicts;
  std::vector<std::string> notes;
  for (GruShape shape : uses.shapes) {
    // Further layers only repeat the second.
    shape.layers = std::min<Index>(shape.layers, 2);
    const std::map<Pass, CheckValues> on_cpu = answers_of_cpu(shape, uses.full_lanes);
    GruCase tested(device, shape);
    for (const FastPath path : device.fast_paths(shape)) device.set_fast_path(path, FastPathMode::kOff);
    if (const auto fault = fault_of(tested, on_cpu, precision)) {
      throw failed_check(fmt::format("the {}GRU of {} units in {} {}",
                                     shape.bidirectional ? "bidirectional " : "", shape.hidden,
                                     name_of(precision), *fault));
    }
    for (const FastPath path : device.fast_paths(shape)) {
      if (path == FastPath::kGraphs && !uses.full_lanes) continue;
      FastPathMode& verdict = verdicts.try_emplace(path, FastPathMode::kOn).first->second;
      if (verdict == FastPathMode::kOff) continue;
      device.set_fast_path(path, FastPathMode::kOnTrial);
      if (const auto fault = fault_of_fast_path(tested, on_cpu, precision)) {
        // If it is the GPU that has failed, this throws.
        device.wait();
        verdict = FastPathMode::kOff;
        notes.push_back(fmt::format(
            "{} is not used, since it {}. The standard path takes its place, which affects only the speed",
            name_of(path), *fault));
      }
      device.set_fast_path(path, verdict);
    }
  }
  return notes;
}

}  // namespace congru
