#include "base/error.h"
#include "ops/cuda/descriptors.h"
#include "tests/support/sandbox.h"

// Against the real cuDNN, which checks descriptors without a driver.

namespace congru::test {
namespace {

TEST(CudnnDescriptors, AreAcceptedForEveryShapeOfGru) {
  for (const GruShape shape : {GruShape{1, 1}, GruShape{200, 300, 3}, GruShape{17, 5, 2, true}}) {
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16}) {
      EXPECT_NO_THROW(cuda::describe_gru(shape, precision, nullptr));
      EXPECT_NO_THROW(cuda::describe_sequences(shape, precision, 6, {6, 6, 6}));
      EXPECT_NO_THROW(cuda::describe_sequences(shape, precision, 6, {1, 5, 2}));
      EXPECT_NO_THROW(cuda::describe_sequences(shape, precision, 65535, {65535}));
    }
  }
}

TEST(CudnnDescriptors, ARefusalNamesTheCall) {
  const std::string message = message_of<Error>([] {
    cuda::describe_sequences({3, 3}, Precision::kFp32, 2, {5});
  });
  EXPECT_TRUE(mentions(message, {"cudnnSetRNNDataDescriptor", "BAD_PARAM"}));
}

}  // namespace
}  // namespace congru::test
