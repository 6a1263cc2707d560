#include "comm/net/loans.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "ops/devices.h"
#include "tests/support/mailbag.h"

namespace congru::test {
namespace {

class Loans : public testing::Test {
 protected:
  Loans() { values.resize(1, 3).data[2] = 7; }

  std::vector<Payload> send(std::vector<Payload> payloads) {
    const std::string note = lender.lend(payloads);
    was_lent = payloads.empty();
    if (!note.empty())
      std::ranges::copy(borrower.borrow(std::as_bytes(std::span(note))), std::back_inserter(payloads));
    return payloads;
  }

  std::unique_ptr<Device> cpu = open_cpu(1);
  std::shared_ptr<SharedHeap> heap = SharedHeap::make();
  Dense values{*cpu, *heap};
  Lender lender{heap};
  Borrower borrower;
  bool was_lent = false;
};

TEST_F(Loans, BeginOnceTheHeapIsAcceptedAndKeepTheMemoryUntilTheyAreReturned) {
  send({payload_in(values, values.view())});
  EXPECT_FALSE(was_lent);
  std::vector<Payload> arrived = send({payload_in(values, values.view().col_range({1, 2}))});
  EXPECT_TRUE(was_lent);
  lender.reclaim();
  EXPECT_TRUE(values.shared());
  values.unshare();
  values.data()[2] = 8;
  EXPECT_EQ(floats_in(arrived.at(0)), (std::vector<float>{0, 7}));

  arrived = send({payload_in(values, values.view())});
  EXPECT_EQ(floats_in(arrived.at(0)), (std::vector<float>{0, 0, 8}));
  arrived.clear();
  lender.reclaim();
  EXPECT_FALSE(values.shared());
  EXPECT_FALSE(lender.is_settled()) << "the borrower lives";
}

TEST_F(Loans, AreNotMadeOfOtherMemory) {
  send({payload_in(values, values.view())});
  EXPECT_EQ(send({payload_in(values, values.view()), payload_of({1})}).size(), 2);
  EXPECT_FALSE(was_lent);
}

TEST_F(Loans, MemoryThatIsUsedAgainIsZeros) {
  const float* const first = values.data();
  Dense(std::move(values)).resize(0, 0);
  Dense again(*cpu, *heap);
  EXPECT_EQ(again.resize(1, 3).data, first);
  EXPECT_EQ(again.to_host(), std::vector<float>(3));
}

TEST_F(Loans, AHeapThatIsOutOfSightIsNotOpened) {
  SharedHeap::Name name = heap->name();
  EXPECT_THROW(ForeignHeap(name).map({0, Index{1} << 40}), Error);
  ++name.token;
  EXPECT_FALSE(ForeignHeap(name).is_open());
}

}  // namespace
}  // namespace congru::test
