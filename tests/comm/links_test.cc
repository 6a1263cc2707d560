#include "comm/net/links.h"

#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

constexpr RunId kLinksRun = 7;
constexpr Peer kWorkerPeer{worker_id(0), 5};

class SchedulersLinks : public testing::Test, public Transport {
 protected:
  SchedulersLinks() { links.set_deadlines({1, 3}); }

  bool transmit(const Envelope& /*envelope*/) override {
    ++sent;
    return connected;
  }
  void hang_up(TaskId /*peer*/) override {}

  bool arrive(Index sequence, Message message = Ready{}, Peer from = kWorkerPeer, RunId run = kLinksRun) {
    return links.arrive({run, from, {kScheduler}, sequence, 0, progress, std::move(message)});
  }
  // "." for each message, and the reason for a loss.
  std::string heard() {
    std::string all;
    while (const auto incoming = links.next()) {
      const auto* lost = std::get_if<Lost>(&incoming->message);
      all += lost != nullptr ? lost->how : ".";
    }
    return all;
  }
  void pass(Index tenths) {
    for (; tenths > 0; --tenths) links.pass_time(0.1);
  }

  Links links{kLinksRun, {kScheduler}, *this};
  Index sent = 0;
  Index progress = 0;
  bool connected = true;
};

TEST_F(SchedulersLinks, DropARepeatAndEndAtAGap) {
  for (const Index sequence : {0, 0, 1, 0, 3, 2, 4}) arrive(sequence);
  EXPECT_EQ(heard(), "..some of its messages never arrived");
}

TEST_F(SchedulersLinks, IgnoreOtherRunsAndEarlierIncarnations) {
  EXPECT_TRUE(arrive(0));
  EXPECT_FALSE(arrive(1, Ready{}, kWorkerPeer, kLinksRun + 1));
  EXPECT_FALSE(arrive(1, Ready{}, kWorkerPeer, 0));
  EXPECT_FALSE(arrive(1, Ready{}, {kWorkerPeer.task, 4}));
  EXPECT_EQ(heard(), ".");
  arrive(1);
  links.disconnect(kWorkerPeer);
  EXPECT_FALSE(arrive(2));
  EXPECT_EQ(heard(), "");
}

TEST_F(SchedulersLinks, DropWhatARollbackHasMadeVoid) {
  arrive(0, Computed{});
  arrive(1, Failed{});
  links.enter(1);
  EXPECT_TRUE(std::holds_alternative<Failed>(links.next().value().message));
}

TEST_F(SchedulersLinks, BeatAndLoseASilentPeerButNotForTheirOwnAbsence) {
  arrive(0, Heartbeat{});
  links.pass_time(3600);
  pass(7);
  EXPECT_EQ(heard(), "");
  EXPECT_GE(sent, 7);
  pass(1);
  EXPECT_TRUE(mentions(heard(), {"silent for 1 second ("}));
}

TEST_F(SchedulersLinks, LoseAPeerWhoseHeartBeatsWhileItsWorkStandsStill) {
  Index sequence = 0;
  const auto beat = [&](Index tenths, Index gain) {
    for (; tenths > 0; --tenths, pass(1), progress += gain) arrive(sequence++, Heartbeat{});
    return heard();
  };
  EXPECT_EQ(beat(100, 1), "");
  EXPECT_EQ(beat(25, 0), "");
  EXPECT_TRUE(mentions(beat(10, 0), {"made no progress", "cluster.stall_seconds"}));
}

TEST_F(SchedulersLinks, HearTheLastWordsOnAClosedConnection) {
  arrive(0);
  connected = false;
  pass(2);
  arrive(1);
  pass(5);
  EXPECT_EQ(heard(), "..its connection was closed");
}

}  // namespace
}  // namespace congru::test
