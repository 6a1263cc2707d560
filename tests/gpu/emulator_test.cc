#include "tests/emulator/emulator.h"

#include <cublas_v2.h>
#include <cudnn.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/gpu/sample_kernels.h"

// The emulator is as strict as docs/emulator.md says. These call it as any CUDA program would.

namespace congru::test {
namespace {

using Floats = std::vector<float>;

class Emulator : public testing::Test {
 protected:
  Emulator() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    emulator::configure("gpus=2 seed=0");
  }

  static float* allocate(std::size_t count) {
    void* memory = nullptr;
    cudaMalloc(&memory, count * sizeof(float));
    return static_cast<float*>(memory);
  }
  static float* holding(const Floats& values) {
    float* const memory = allocate(values.size());
    cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice, nullptr);
    cudaStreamSynchronize(nullptr);
    return memory;
  }
  static Floats read(const float* memory, std::size_t count, cudaStream_t stream = nullptr) {
    Floats values(count);
    cudaMemcpyAsync(values.data(), memory, count * sizeof(float), cudaMemcpyDeviceToHost, stream);
    return values;
  }
  static cudaStream_t new_stream() {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
  }
  static void copy_now(const float* from, float* to, unsigned count) {
    launch_copy(nullptr, 1, count, from, to);
    cudaStreamSynchronize(nullptr);
  }
  static Floats counting(std::size_t count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 1.0F);
    return values;
  }
};

TEST_F(Emulator, NewMemoryHoldsNanAndRunsOut) {
  EXPECT_TRUE(std::isnan(read(allocate(1), 1)[0]));
  emulator::configure("memory_mib=1");
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, 2 << 20), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Emulator, AWrongPointerIsAnError) {
  float* const own = allocate(4);
  float* const freed = allocate(4);
  cudaFree(freed);
  cudaSetDevice(1);
  float* const foreign = allocate(4);
  cudaSetDevice(0);
  // Its middle is too far from any other memory to be taken for an overrun of that.
  const Floats host(8192);
  EXPECT_DEATH(copy_now(foreign, own, 4), "on GPU 0: .* uses memory of GPU 1");
  EXPECT_DEATH(copy_now(freed, own, 4), "uses freed memory");
  EXPECT_DEATH(copy_now(&host[4096], own, 4), "on the host");
  EXPECT_DEATH(copy_now(own, allocate(8), 5), "4 bytes at offset 16 of an allocation of only 16 bytes");
  EXPECT_DEATH(read(foreign, 4), "the source is memory of GPU 1");
  EXPECT_DEATH(cudaFree(freed), "freed already");
  EXPECT_DEATH(*static_cast<volatile float*>(own) = 1, "the host touched GPU memory");
}

TEST_F(Emulator, AMisalignedLoadOrStoreIsAnError) {
  float* const values = holding(counting(12));
  const auto copied = [&](int from, int to) {
    launch_wide_copy(values + from, values + to);
    return read(values + to, 4);
  };
  EXPECT_EQ(copied(4, 8), (Floats{5, 6, 7, 8}));
  EXPECT_DEATH(copied(2, 8), "misaligned address, 8 bytes past");
  EXPECT_DEATH(copied(0, 5), "misaligned address, 4 bytes past");
}

TEST_F(Emulator, CountsAProductThatMissesAnyConditionForTensorCores) {
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  const float* const factors = holding(Floats(200));
  float* const out = holding(Floats(200));
  const auto misaligned = [&](int m, int n, int k, int leading, int offset) {
    const auto before = emulator::counts(0).misaligned_products;
    const float one = 1;
    cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, factors + offset, CUDA_R_32F, leading,
                 factors, CUDA_R_32F, 8, &one, out, CUDA_R_32F, 8, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    cudaStreamSynchronize(nullptr);
    return emulator::counts(0).misaligned_products - before;
  };
  EXPECT_EQ(misaligned(4, 3, 8, 12, 4), 0);
  EXPECT_EQ(misaligned(6, 3, 8, 12, 4), 1);
  EXPECT_EQ(misaligned(4, 3, 7, 12, 4), 1);
  EXPECT_EQ(misaligned(4, 3, 8, 10, 4), 1);
  EXPECT_EQ(misaligned(4, 3, 8, 12, 2), 1);
}

TEST_F(Emulator, ALaunchBeyondTheLimitsIsAnError) {
  EXPECT_DEATH(launch_copy(nullptr, 1, {32, 33}, nullptr, nullptr),
               "32 x 33 x 1 threads is beyond the limits");
  EXPECT_DEATH(launch_copy(nullptr, {1, 65536}, 1, nullptr, nullptr), "blocks is beyond the limits");
  EXPECT_DEATH(launch_copy(nullptr, 0, 1, nullptr, nullptr), "blocks is beyond the limits");
}

TEST_F(Emulator, AStreamOrAHandleOfAnotherGpuIsAnError) {
  cudaStream_t stream = new_stream();
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  cudnnHandle_t cudnn = nullptr;
  cudnnCreate(&cudnn);
  cudaSetDevice(1);
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  EXPECT_DEATH(launch_copy(stream, 1, 1, nullptr, nullptr), "the stream is of GPU 0, but GPU 1 is current");
  EXPECT_DEATH(cublasSetStream(blas, nullptr), "the handle is of GPU 0");
  EXPECT_DEATH(cudnnSetStream(cudnn, nullptr), "the handle is of GPU 0");
  EXPECT_DEATH(cudaEventRecord(event, stream), "the event is of GPU 1");
  cudaStreamDestroy(stream);
  EXPECT_DEATH(cudaStreamQuery(stream), "is destroyed");
}

TEST_F(Emulator, ACaptureRunsNothingAndForbidsAllocatingAndWaiting) {
  float* const from = holding({1});
  float* const to = holding({2});
  cudaStream_t stream = new_stream();
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  launch_copy(stream, 1, 1, from, to);
  EXPECT_DEATH(allocate(1), "cudaMalloc: this call is illegal while a stream is being captured");
  EXPECT_DEATH(cudaStreamSynchronize(stream), "illegal while a stream is being captured");
  cudaGraph_t graph = nullptr;
  cudaStreamEndCapture(stream, &graph);
  EXPECT_EQ(read(to, 1, stream), Floats{2});
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(read(to, 1, stream), Floats{1});
}

TEST_F(Emulator, BarriersAndShufflesWorkAndAMissingOneShows) {
  Floats reversed = counting(64);
  std::ranges::reverse(reversed);
  for (const bool with_barrier : {false, true}) {
    float* const values = holding(counting(64));
    launch_reversal(values, with_barrier);
    EXPECT_EQ(read(values, 64) == reversed, with_barrier);
  }
  float* const values = holding(counting(32));
  launch_swap(values, 32);
  EXPECT_EQ(read(values, 4), (Floats{2, 1, 4, 3}));
  launch_swap(values, 31);
  EXPECT_DEATH(read(values, 1), "31 threads wait for ever");
}

TEST_F(Emulator, AMissingWaitGivesAResultThatItsSeedReplays) {
  const auto result = [](int seed, bool with_event) {
    emulator::configure("seed=" + std::to_string(seed));
    const std::array values{holding({1}), holding({2}), holding({3})};
    const std::array streams{new_stream(), new_stream()};
    launch_copy(streams[0], 1, 1, values[0], values[1]);
    cudaEvent_t event = nullptr;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventRecord(event, streams[0]);
    if (with_event) cudaStreamWaitEvent(streams[1], event);
    launch_copy(streams[1], 1, 1, values[1], values[2]);
    return read(values[2], 1, streams[1])[0];
  };
  std::set<float> unordered;
  for (int seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(result(seed, true), 1);
    const float first = result(seed, false);
    EXPECT_EQ(result(seed, false), first);
    unordered.insert(first);
  }
  EXPECT_EQ(unordered, (std::set<float>{1, 2}));
}

TEST_F(Emulator, PinnedMemoryIsCopiedOnlyWhenTheHostWaits) {
  void* memory = nullptr;
  cudaMallocHost(&memory, sizeof(float));
  auto* const pinned = static_cast<float*>(memory);
  cudaMemcpyAsync(pinned, holding({7}), sizeof(float), cudaMemcpyDeviceToHost, nullptr);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  EXPECT_TRUE(std::isnan(*pinned));
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaSuccess);
  EXPECT_EQ(*pinned, 7);
}

TEST_F(Emulator, Tf32AndBfloat16ReallyRound) {
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  const float one = 1;
  const float zero = 0;
  const auto product = [&](const void* a, const void* b, cudaDataType type, cublasComputeType_t compute,
                           cudaDataType result_type = CUDA_R_32F) {
    float* const c = holding({0});
    cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, a, type, 1, b, type, 1, &zero,
                 reinterpret_cast<char*>(c) + (result_type == CUDA_R_32F ? 0 : 2), result_type, 1, compute,
                 CUBLAS_GEMM_DEFAULT);
    return read(c, 1)[0];
  };
  const float* const fine = holding({1 + 0x1p-10F + 0x1p-12F});
  EXPECT_EQ(product(fine, holding({1}), CUDA_R_32F, CUBLAS_COMPUTE_32F), 1 + 0x1p-10F + 0x1p-12F);
  EXPECT_EQ(product(fine, holding({1}), CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32), 1 + 0x1p-10F);
  // A float's upper half is a bfloat16.
  const char* const coarse = reinterpret_cast<char*>(holding({1 + 0x1p-7F})) + 2;
  EXPECT_EQ(product(coarse, coarse, CUDA_R_16BF, CUBLAS_COMPUTE_32F), 1 + 0x1p-6F + 0x1p-14F);
  EXPECT_EQ(product(coarse, coarse, CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_16BF), 1 + 0x1p-6F);
}

// One unit, over two sequences of two steps and of one, without a padding fill.
class EmulatedCudnn : public Emulator {
 protected:
  EmulatedCudnn() {
    cudnnCreate(&handle);
    cudnnCreateDropoutDescriptor(&dropout);
    cudnnSetDropoutDescriptor(dropout, handle, 0, nullptr, 0, 0);
    cudnnCreateRNNDescriptor(&rnn);
    cudnnSetRNNDescriptor_v8(rnn, CUDNN_RNN_ALGO_STANDARD, CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
                             CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                             CUDNN_FMA_MATH, 1, 1, 1, 1, dropout, CUDNN_RNN_PADDED_IO_ENABLED);
    cudnnCreateRNNDataDescriptor(&data);
    cudnnSetRNNDataDescriptor(data, CUDNN_DATA_FLOAT, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED, 2, 2, 1,
                              std::array{2, 1}.data(), nullptr);
    cudnnCreateTensorDescriptor(&state);
    cudnnSetTensorNdDescriptor(state, CUDNN_DATA_FLOAT, 3, std::array{1, 2, 1}.data(),
                               std::array{2, 1, 1}.data());
    cudnnGetRNNWeightSpaceSize(handle, rnn, &weight_bytes);
    cudnnGetRNNTempSpaceSizes(handle, rnn, CUDNN_FWD_MODE_TRAINING, data, &work_bytes, &reserve_bytes);
    weights = holding(Floats(weight_bytes, 0.5F));
    work = allocate(work_bytes);
    reserve = allocate(reserve_bytes);
  }

  void forward() {
    cudnnRNNForward(handle, rnn, CUDNN_FWD_MODE_TRAINING, nullptr, data, x, data, y, state, nullptr, nullptr,
                    nullptr, nullptr, nullptr, weight_bytes, weights, work_bytes, work, reserve_bytes,
                    reserve);
  }
  Floats backward() {
    float* const dx = holding(Floats(4));
    cudnnRNNBackwardData_v8(handle, rnn, nullptr, data, y, holding(Floats(4, 1)), data, dx, state, nullptr,
                            nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, weight_bytes, weights,
                            work_bytes, work, reserve_bytes, reserve);
    return read(dx, 4);
  }

  cudnnHandle_t handle = nullptr;
  cudnnDropoutDescriptor_t dropout = nullptr;
  cudnnRNNDescriptor_t rnn = nullptr;
  cudnnRNNDataDescriptor_t data = nullptr;
  cudnnTensorDescriptor_t state = nullptr;
  std::size_t weight_bytes = 0;
  std::size_t work_bytes = 0;
  std::size_t reserve_bytes = 0;
  float* x = holding({1, 1, 1, 1});
  float* y = holding({0, 0, 0, 0});
  float* weights = nullptr;
  float* work = nullptr;
  float* reserve = nullptr;
};

TEST_F(EmulatedCudnn, ComputesTheManualsGruAndLeavesNanAtPadding) {
  forward();
  const double gate = 1 / (1 + std::exp(-1.5));
  EXPECT_NEAR(read(y, 4)[0], (1 - gate) * std::tanh(1 + gate * 0.5), 1e-6);
  EXPECT_TRUE(std::isnan(read(y, 4)[3]));
  const Floats dx = backward();
  EXPECT_TRUE(std::isfinite(dx[2]) && std::isnan(dx[3]));
}

TEST_F(EmulatedCudnn, TooSmallAWorkspaceIsAnError) {
  --work_bytes;
  EXPECT_DEATH(forward(), "the workspace is too small");
}

TEST_F(EmulatedCudnn, WhatChangesBetweenForwardAndBackwardIsAnError) {
  EXPECT_DEATH(backward(), "not from a training pass");
  const auto after_zeroing = [&](void* memory) {
    forward();
    cudaMemsetAsync(memory, 0, 4, nullptr);
    backward();
  };
  EXPECT_DEATH(after_zeroing(reserve), "the reserve space has changed");
  EXPECT_DEATH(after_zeroing(y), "y has changed");
  forward();
  backward();
  EXPECT_DEATH(backward(), "has had its backward pass already");
}

TEST_F(Emulator, RanksThatDisagreeAreAnError) {
  const auto sum = [](std::array<std::size_t, 2> counts) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    std::array<ncclComm_t, 2> communicators{};
    std::array<float*, 2> values{};
    const auto settle = [&](int rank) {
      for (ncclResult_t state = ncclInProgress; state == ncclInProgress;)
        ncclCommGetAsyncError(communicators.at(rank), &state);
    };
    for (const int rank : {0, 1}) {
      cudaSetDevice(rank);
      values.at(rank) = holding(counting(3));
      ncclCommInitRankConfig(&communicators.at(rank), 2, id, rank, &config);
    }
    for (const int rank : {0, 1}) {
      cudaSetDevice(rank);
      settle(rank);
      ncclAllReduce(values.at(rank), values.at(rank), counts.at(rank), ncclFloat, ncclSum,
                    communicators.at(rank), nullptr);
      settle(rank);
    }
    return read(values[1], 3);
  };
  EXPECT_EQ(sum({2, 2}), (Floats{2, 4, 3}));
  EXPECT_DEATH(sum({2, 3}), "the ranks disagree: .* of [23] floats");
}

}  // namespace
}  // namespace congru::test
