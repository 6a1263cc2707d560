#include "comm/messages/codec.h"

#include "base/error.h"
#include "tests/support/mailbag.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

Frames frames_of(Message message) { return encode({.from = {worker_id(2)}, .message = std::move(message)}); }

Frames sample_push() { return frames_of(Push{7, 1, {RowValues{{3, {5, 1}}, payload_of({1.5F, -2})}}}); }

TEST(Codec, APushComesBackWithItsValuesUncopied) {
  const Frames frames = sample_push();
  const Envelope envelope = decode(frames);
  EXPECT_EQ(envelope.from.task, worker_id(2));
  const auto& push = std::get<Push>(envelope.message);
  const auto& [rows, values, part, last, counts] = std::get<RowValues>(push.parts.at(0));
  EXPECT_EQ(push.step, 7);
  EXPECT_EQ(rows.ids, (std::vector<Index>{5, 1}));
  EXPECT_EQ(floats_in(values), (std::vector<float>{1.5F, -2}));
  EXPECT_EQ(values.bytes.data(), frames.payloads.at(0).bytes.data());
}

TEST(Codec, AnyIdsArriveAndAscendingOnesTakeFewBytes) {
  const auto bytes_for = [](const std::vector<Index>& ids) {
    const Frames frames = frames_of(Pull{.tables = {{0, ids}}});
    EXPECT_EQ(std::get<Pull>(decode(frames).message).tables.at(0).ids, ids);
    return frames.fields.size();
  };
  const std::size_t one = bytes_for({7});
  EXPECT_LT(bytes_for({}), one);
  EXPECT_EQ(bytes_for({-9, 246, 247}) - one, 2);
  EXPECT_EQ(bytes_for({0, 256, 257}) - one, 4);
  EXPECT_EQ(bytes_for({0, 1, 70'000}) - one, 8);
  EXPECT_EQ(bytes_for({std::numeric_limits<Index>::max(), std::numeric_limits<Index>::min(), 0}) - one, 16);
}

TEST(Codec, SmallPayloadsShareOneFrameAndLargeOnesAreNotCopied) {
  Payload odd = payload_of({3, 4});
  odd.bytes = odd.bytes.first(5);
  Weights weights{.tables = {payload_of({1, 2}), {}, odd, payload_of({5})}};
  const Frames joined = frames_of(weights);
  EXPECT_EQ(joined.payloads.size(), 1);
  const std::vector<Payload> arrived = std::get<Weights>(decode(joined).message).tables;
  for (std::size_t at = 0; at < weights.tables.size(); ++at)
    EXPECT_TRUE(std::ranges::equal(arrived.at(at).bytes, weights.tables[at].bytes));
  weights.tables.push_back(payload_of(std::vector<float>(Layout::kDensePieceFloats)));
  EXPECT_EQ(frames_of(weights).payloads.back().bytes.data(), weights.tables.back().bytes.data());
}

TEST(Codec, EveryTruncationIsAnError) {
  const Frames whole = frames_of(Start{.model_info = {{{"name", {2, 3}}}}, .token_folder = "folder"});
  for (std::size_t size = 0; size < whole.fields.size(); ++size) {
    EXPECT_THROW(decode({whole.fields.substr(0, size)}), Error) << size;
  }
}

TEST(Codec, ExtraOrMissingPartsAreErrors) {
  const Frames whole = sample_push();
  EXPECT_THROW(decode({whole.fields + "x", whole.payloads}), Error);
  EXPECT_THROW(decode({whole.fields}), Error);
  EXPECT_THROW(decode({whole.fields, {Payload{}, Payload{}}}), Error);
}

TEST(Codec, ALengthIsCheckedBeforeAnythingIsAllocated) {
  Frames frames = frames_of(Failed{""});
  frames.fields[frames.fields.size() - 3] = '\x7F';
  EXPECT_TRUE(mentions(message_of<Error>([&] { decode(frames); }), {"longer than the message"}));
}

TEST(Codec, AnotherVersionOrAnUnknownRoleIsNamed) {
  const auto with_byte = [](std::size_t at) {
    Frames frames = frames_of(Ready{});
    frames.fields[at] = 99;
    return message_of<Error>([&] { decode(frames); });
  };
  EXPECT_TRUE(mentions(with_byte(0), {"not from Congru"}));
  EXPECT_TRUE(mentions(with_byte(4), {"protocol 99"}));
  EXPECT_TRUE(mentions(with_byte(16), {"out of range"}));
}

TEST(Codec, NumbersThatNoJobCouldGiveAreErrors) {
  const Start sound{.model_info = {{{"name", {2, 3}}}}};
  EXPECT_NO_THROW(decode(frames_of(sound)));
  std::vector<Start> starts(6, sound);
  starts[0].job.cluster.servers = 1;
  starts[1].threads = 0;
  starts[2].model_info.parameters[0].shape = {Index{1} << 62, 4};
  starts[3].model_info.parameters[0].values = {1};
  starts[4].job.train.slices = 0;
  starts[5].gpus = {0, 1};
  std::vector<Message> messages{Spawn{{kScheduler}},
                                Spawn{{worker_id(-1)}},
                                Compute{{.index = -1}},
                                Compute{.run = {1, 2}},
                                Compute{.run = {0, 4}, .slices = 3},
                                Offer{{.nvlink = {{0, 1}}}},
                                Lost{}};
  messages.insert(messages.end(), starts.begin(), starts.end());
  for (const Message& message : messages)
    EXPECT_THROW(decode(frames_of(message)), Error) << &message - messages.data();
}

}  // namespace
}  // namespace congru::test
