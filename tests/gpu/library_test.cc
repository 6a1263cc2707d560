#include <congru/predictor.h>
#include <congru/store.h>
#include <cuda_runtime_api.h>

#include "tests/gpu/emulated.h"

// The installed classes, inside a program that uses CUDA itself.

namespace congru::test {
namespace {

using Values = std::vector<float>;

class InACudaProgram : public OnEmulatedGpus {
 protected:
  static int current_gpu() {
    int gpu = -1;
    cudaGetDevice(&gpu);
    return gpu;
  }

  // Four floats on the current GPU, which the stream has yet to write.
  static float* on_gpu(const Values& values, cudaStream_t stream) {
    void* memory = nullptr;
    cudaMalloc(&memory, kBytes);
    cudaMemcpyAsync(memory, values.data(), kBytes, cudaMemcpyHostToDevice, stream);
    return static_cast<float*>(memory);
  }

  static Values on_host(const float* memory, cudaStream_t stream) {
    Values values(4);
    cudaMemcpyAsync(values.data(), memory, kBytes, cudaMemcpyDeviceToHost, stream);
    return values;
  }

  // The stream is still to write what the store reads, and to read what the store overwrites.
  static void expect_calls_to_follow(cudaStream_t stream, Store& store) {
    store.declare_dense("w", 4, 1, {.values = Store::Values(on_gpu({1, 2, 3, 4}, stream), 4, 1)});
    store.push("w", {on_gpu({10, 20, 30, 40}, stream), 4, 1});
    store.step();
    float* const weights = on_gpu({5, 6, 7, 8}, stream);
    float* const earlier = on_gpu({0, 0, 0, 0}, stream);
    cudaMemcpyAsync(earlier, weights, kBytes, cudaMemcpyDeviceToDevice, stream);
    store.pull("w", {weights, 4, 1});
    EXPECT_EQ(on_host(earlier, stream), (Values{5, 6, 7, 8}));
    EXPECT_EQ(on_host(weights, stream), (Values{11, 22, 33, 44}));
  }

  static constexpr std::size_t kBytes = 4 * sizeof(float);
};

TEST_F(InACudaProgram, AStoreFollowsTheDefaultStream) {
  emulate("gpus=2 seed=0");
  cudaSetDevice(1);
  Store store({.rule = StoreOptions::Rule::kAdd});
  expect_calls_to_follow(nullptr, store);
}

TEST_F(InACudaProgram, AStoreFollowsTheStreamThatItIsGiven) {
  emulate("gpus=2 seed=0");
  cudaSetDevice(1);
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  Store store({.rule = StoreOptions::Rule::kAdd});
  EXPECT_TRUE(mentions(message_of<StoreError>([&] { store.set_stream(1, cudaStreamPerThread); }),
                       {"cudaStreamCreate"}));
  EXPECT_TRUE(mentions(message_of<StoreError>([&] { store.set_stream(2, stream); }), {"no cuda:2"}));
  store.set_stream(1, stream);
  expect_calls_to_follow(stream, store);
}

TEST_F(InACudaProgram, AStoreLeavesTheCurrentGpuAsItIs) {
  cudaSetDevice(1);
  float* const values = on_gpu({1, 2, 3, 4}, nullptr);
  cudaSetDevice(2);
  {
    Store store;
    store.declare_dense("w", 4, 1, {.values = Store::Values(values, 4, 1)});
    EXPECT_EQ(current_gpu(), 2);
    store.push("w", {values, 4, 1});
    store.step();
    store.pull("w", {values, 4, 1});
    EXPECT_TRUE(mentions(message_of<StoreError>([&] { store.pull("w", {values, 4, 9}); }), {"no cuda:9"}));
    EXPECT_EQ(current_gpu(), 2);
  }
  EXPECT_EQ(current_gpu(), 2);
  EXPECT_FALSE(emulator::touched(0));
}

TEST_F(InACudaProgram, APredictorLeavesTheCurrentGpuAsItIs) {
  ASSERT_TRUE(succeeded(congru({"train", write_kind_job(sandbox, "classifier"), "--out", sandbox / "run"})));
  cudaSetDevice(2);
  {
    const Predictor predictor(sandbox / "run", {.gpu = 1});
    EXPECT_EQ(current_gpu(), 2);
    EXPECT_EQ(predictor.predict("red w1").text,
              Predictor(sandbox / "run", {.device = "cpu"}).predict("red w1").text);
    EXPECT_EQ(current_gpu(), 2);
  }
  EXPECT_EQ(current_gpu(), 2);
  EXPECT_GT(emulator::counts(1).launches, 0);
  EXPECT_FALSE(emulator::touched(0));
}

// Other threads may be reading it.
TEST_F(InACudaProgram, OpeningAGpuLeavesTheEnvironmentAsItIs) {
  ::unsetenv("CUBLAS_WORKSPACE_CONFIG");
  open_gpu(0);
  EXPECT_EQ(std::getenv("CUBLAS_WORKSPACE_CONFIG"), nullptr);
}

}  // namespace
}  // namespace congru::test
