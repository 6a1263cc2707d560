#include "saves/lease.h"

#include <future>

#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

class Leases : public testing::Test {
 protected:
  std::shared_ptr<Lease> take(double seconds = 60) const {
    return Lease::take(file_system_of(sandbox.path()), sandbox.path(), seconds);
  }

  Sandbox sandbox;
};

TEST_F(Leases, OneThatLivesKeepsOthersOut) {
  std::shared_ptr<Lease> first = take(0.1);
  ASSERT_TRUE(first);
  EXPECT_FALSE(take(3));
  first->check();
  first.reset();
  EXPECT_TRUE(std::filesystem::is_empty(sandbox.path()));
  EXPECT_TRUE(take());
}

TEST_F(Leases, OneThatHasStoppedIsTakenOverAndFindsOut) {
  const std::shared_ptr<Lease> frozen = take();
  const std::shared_ptr<Lease> next = take(0.1);
  ASSERT_TRUE(next);
  next->check();
  EXPECT_TRUE(mentions(message_of<Error>([&] { frozen->check(); }), {"another program has taken"}));
}

TEST_F(Leases, OfSeveralThatComeTogetherOneGetsIt) {
  std::vector<std::future<std::shared_ptr<Lease>>> takers(4);
  for (auto& taker : takers) taker = std::async(std::launch::async, [&] { return take(2); });
  std::vector<std::shared_ptr<Lease>> taken;
  for (auto& taker : takers) taken.push_back(taker.get());
  EXPECT_EQ(std::ranges::count(taken, nullptr), 3);
}

}  // namespace
}  // namespace congru::test
