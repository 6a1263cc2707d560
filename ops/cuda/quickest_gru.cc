#include "ops/cuda/quickest_gru.h"

#include "ops/cuda/unsupported.h"

namespace congru::cuda {
namespace {

// Beyond this, the persistent kernel has no backward pass.
constexpr Index kWidestPersistent = 128;

// Whether cuDNN takes it is found on a small case, before any real one. So every step of a run, in every
// process, takes the same algorithm.
bool persistent_works(const GruSetup& setup) {
  const GruShape& shape = setup.shape;
  constexpr Index kLanes = 2;
  constexpr Index kRows = 2 * kLanes;
  std::vector<Dense> held;
  const auto zeros = [&](Index rows, Index cols) {
    return held.emplace_back(setup.device, rows, cols).view();
  };
  std::vector<GruCell<const float>> weights;
  std::vector<GruCell<float>> gradients;
  for (Index cell = 0; cell < shape.cells(); ++cell) {
    const auto part = [&](Index cols) { return zeros(kGates * shape.hidden, cols).data; };
    const Index inputs = shape.input_of(cell / shape.directions());
    weights.push_back({part(inputs), part(shape.hidden), part(1), part(1)});
    gradients.push_back({part(inputs), part(shape.hidden), part(1), part(1)});
  }
  const GruForward pass{.weights = weights,
                        .lanes = kLanes,
                        .input = zeros(kRows, shape.input),
                        .output = zeros(kRows, shape.output())};
  try {
    CudaGru gru(setup, Algorithm::kPersistent);
    gru.forward(pass);
    gru.backward(pass, {.output_gradient = zeros(kRows, shape.output()),
                        .input_gradient = zeros(kRows, shape.input),
                        .weight_gradients = gradients});
    setup.device.wait();
    return true;
  } catch (const Unsupported&) {
    return false;
  }
}

class PersistentForFullLanes final : public Gru {
 public:
  explicit PersistentForFullLanes(const GruSetup& setup)
      : standard_(setup, Algorithm::kStandard), persistent_(setup, Algorithm::kPersistent) {}

  void forward(const GruForward& pass) override { gru_for(pass).forward(pass); }
  void backward(const GruForward& pass, const GruBackward& gradients) override {
    gru_for(pass).backward(pass, gradients);
  }

 private:
  CudaGru& gru_for(const GruForward& pass) {
    return pass.training && pass.lengths.empty() ? persistent_ : standard_;
  }

  CudaGru standard_;
  CudaGru persistent_;
};

}  // namespace

std::unique_ptr<Gru> quickest_gru(const GruSetup& setup) {
  if (setup.shape.hidden <= kWidestPersistent && persistent_works(setup))
    return std::make_unique<PersistentForFullLanes>(setup);
  return std::make_unique<CudaGru>(setup, Algorithm::kStandard);
}

}  // namespace congru::cuda
