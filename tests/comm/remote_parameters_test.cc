#include "comm/client/remote_parameters.h"

#include <gtest/gtest.h>

#include "ops/devices.h"
#include "tests/support/devices.h"
#include "tests/support/mailbag.h"

namespace congru::test {
namespace {

constexpr Index kLarge = Layout::kDensePieceFloats;

// Two small parameters, and a last one of two pieces, all on one server.
class WorkerWithOneServer {
 protected:
  static void push_all(auto& from, Device& device, float value) {
    for (const ParameterId id : {2, 1, 0}) {
      const Matrix gradient = from.gradient(id);
      device.upload(std::as_bytes(std::span<const float>(std::vector(gradient.size(), value))),
                    gradient.data);
      from.push(id);
    }
    from.end_slice();
  }
  static const Payload& first_values(const Push& push) {
    return std::get<PieceValues>(push.parts.at(0)).values;
  }

  Start start{.job = {.cluster = {.servers = 1}},
              .model_info = {{{"first", {1}}, {"second", {1}}, {"last", {2 * kLarge}}}}};
  Layout layout{start.model_info};
  std::unique_ptr<Device> cpu = open_cpu(1);
  Mailbag mail;
  RemoteParameters parameters{*cpu, layout, start, mail};
};

class OneWorker : public testing::Test, public WorkerWithOneServer {};
class Pushing : public OnEveryDevice, public WorkerWithOneServer {};
INSTANTIATE_TEST_SUITE_P(Conformance, Pushing, testing::Values("cpu", "cuda"), name_of_case);

TEST_F(OneWorker, PushesLargePiecesAtOnceAndSmallOnesTogether) {
  const float* gradient = parameters.gradient(2).data;
  parameters.push(2);
  const auto large = mail.take<Push>();
  ASSERT_EQ(large.size(), 2);
  EXPECT_EQ(static_cast<const void*>(first_values(large[0].second).bytes.data()), gradient);

  for (const ParameterId id : {1, 0}) {
    parameters.gradient(id);
    parameters.push(id);
  }
  parameters.end_slice();
  const auto small = mail.take<Push>();
  ASSERT_EQ(small.size(), 1);
  EXPECT_EQ(small[0].second.parts.size(), 2);
}

TEST_F(OneWorker, SendsAGradientAheadUntilThatHasBeenInVainThreeTimes) {
  Routings routings(layout);
  GradientSender sender(*cpu, layout, start.job, mail, 0, routings);
  const std::vector<float> ones(2 * kLarge, 1);
  const auto floats_sent = [&] {
    Index floats = 0;
    for (const auto& [to, push] : mail.take<Push>()) {
      for (const Gradient& part : push.parts)
        floats += std::ssize(floats_in(std::get<PieceValues>(part).values));
    }
    return floats;
  };
  for (const float pushed : {1.0F, 2.0F, 1.0F, 2.0F, 2.0F, 2.0F}) {
    sender.send_ahead(2, ones.data());
    EXPECT_EQ(floats_sent(), 2 * kLarge);
    push_all(sender, *cpu, pushed);
    EXPECT_EQ(floats_sent(), pushed == 1 ? 2 : 2 + 2 * kLarge);
  }
  sender.send_ahead(2, ones.data());
  EXPECT_EQ(floats_sent(), 0);
}

TEST_P(Pushing, ReusesAGradientsMemoryOnlyOnceItsMessagesHaveLeft) {
  RemoteParameters own(device(), layout, start, mail);
  push_all(own, device(), 1);
  const Payload unsent = first_values(mail.take<Push>().at(0).second);
  push_all(own, device(), 2);
  const void* second = first_values(mail.take<Push>().at(0).second).bytes.data();
  EXPECT_EQ(floats_in(unsent), std::vector<float>(kLarge, 1));

  push_all(own, device(), 3);
  const Payload third = first_values(mail.take<Push>().at(0).second);
  EXPECT_EQ(third.bytes.data(), second);
  EXPECT_EQ(floats_in(third), std::vector<float>(kLarge, 3));
}

TEST_F(OneWorker, KnowsWhichWeightsHaveArrivedBeforeAllHave) {
  parameters.pull({}, {});
  const Index ticket = mail.take<Pull>().at(0).second.ticket;
  const auto answer = [&](PieceId piece, bool last) {
    const Payload values = payload_of(std::vector<float>(layout.piece(piece).size()));
    parameters.receive(server_id(0), Weights{.ticket = ticket, .pieces = {{piece, values}}, .last = last});
  };
  EXPECT_FALSE(parameters.arrived_before(0));
  answer(0, false);
  EXPECT_TRUE(parameters.arrived_before(1));
  EXPECT_FALSE(parameters.arrived_before(2));
  answer(1, false);
  answer(2, false);
  EXPECT_TRUE(parameters.arrived_before(2));
  EXPECT_EQ(parameters.state(), PullState::kWaiting);
  answer(3, true);
  EXPECT_EQ(parameters.state(), PullState::kArrived);
}

}  // namespace
}  // namespace congru::test
