#include "ops/cuda/quickest_gru.h"

#include <map>
#include <optional>

#include "ops/cuda/unsupported.h"

namespace congru::cuda {
namespace {

// Beyond this, the persistent kernel has no backward pass.
constexpr Index kWidestPersistent = 128;

// Tried on zeros, so that a refusal of the backward pass does not come after a real forward one.
bool persistent_works(const GruSetup& setup, Index lanes, Index rows) {
  const GruShape& shape = setup.shape;
  std::vector<Dense> held;
  const auto zeros = [&](Index count, Index cols) {
    return held.emplace_back(setup.device, count, cols).view();
  };
  std::vector<GruCell<const float>> weights;
  std::vector<GruCell<float>> gradients;
  for (Index cell = 0; cell < shape.cells(); ++cell) {
    const auto part = [&](Index cols) { return zeros(kGates * shape.hidden, cols).data; };
    const Index inputs = shape.input_of(cell / shape.directions());
    weights.push_back({part(inputs), part(shape.hidden), part(1), part(1)});
    gradients.push_back({part(inputs), part(shape.hidden), part(1), part(1)});
  }
  const auto state = [&] { return zeros(lanes, shape.cells() * shape.hidden); };
  const GruForward pass{.weights = weights,
                        .lanes = lanes,
                        .input = zeros(rows, shape.input),
                        .initial_state = state(),
                        .output = zeros(rows, shape.output()),
                        .final_state = state()};
  try {
    CudaGru gru(setup, Algorithm::kPersistent);
    gru.forward(pass);
    gru.backward(pass, {.output_gradient = zeros(rows, shape.output()),
                        .input_gradient = zeros(rows, shape.input),
                        .weight_gradients = gradients});
    setup.device.wait();
    return true;
  } catch (const Unsupported& refusal) {
    setup.fast_paths.report_refusal(FastPath::kPersistentKernel, refusal.what());
    return false;
  }
}

class PersistentWherePossible final : public Gru {
 public:
  explicit PersistentWherePossible(const GruSetup& setup)
      : setup_(setup), standard_(setup, Algorithm::kStandard) {}

  void forward(const GruForward& pass) override { gru_for(pass).forward(pass); }
  void backward(const GruForward& pass, const GruBackward& gradients) override {
    gru_for(pass).backward(pass, gradients);
  }

 private:
  CudaGru& gru_for(const GruForward& pass) {
    if (!pass.training || pass.lanes == 0 || !pass.lengths.empty()) return standard_;
    const std::pair size{pass.lanes, pass.input.rows};
    if (!works_.contains(size)) works_.emplace(size, persistent_works(setup_, pass.lanes, pass.input.rows));
    if (!works_.at(size)) return standard_;
    return persistent_ ? *persistent_ : persistent_.emplace(setup_, Algorithm::kPersistent);
  }

  GruSetup setup_;
  CudaGru standard_;
  std::optional<CudaGru> persistent_;
  std::map<std::pair<Index, Index>, bool> works_;  // By lanes and rows.
};

}  // namespace

bool has_persistent_kernel(const GruShape& shape, Precision precision) {
  return shape.hidden <= kWidestPersistent && precision != Precision::kBf16;
}

std::unique_ptr<Gru> quickest_gru(const GruSetup& setup) {
  if (has_persistent_kernel(setup.shape, setup.precision) &&
      setup.fast_paths.allows(FastPath::kPersistentKernel))
    return std::make_unique<PersistentWherePossible>(setup);
  return std::make_unique<CudaGru>(setup, Algorithm::kStandard);
}

}  // namespace congru::cuda
