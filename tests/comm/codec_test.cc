#include "comm/codec.h"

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
  const auto& [rows, values, part, last] = std::get<RowValues>(push.parts.at(0));
  EXPECT_EQ(push.step, 7);
  EXPECT_EQ(rows.ids, (std::vector<Index>{5, 1}));
  EXPECT_EQ(floats_in(values), (std::vector<float>{1.5F, -2}));
  EXPECT_EQ(values.bytes.data(), frames.payloads.at(0).bytes.data());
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
  const Start sound{.model_info = {{{"name", {2, 3}}}}, .shard_of_piece = {0}};
  EXPECT_NO_THROW(decode(frames_of(sound)));
  std::vector<Start> starts(6, sound);
  starts[0].shard_of_piece = {1};
  starts[1].shard_of_piece = {};
  starts[2].model_info.parameters[0].shape = {Index{1} << 62, 4};
  starts[3].model_info.parameters[0].values = {1};
  starts[4].job.train.slices = 0;
  starts[5].gpus = {0, 1};
  std::vector<Message> messages{Spawn{{kScheduler}}, Spawn{{worker_id(-1)}}, Compute{{.index = -1}},
                                Offer{{.nvlink = {{0, 1}}}}, Lost{}};
  messages.insert(messages.end(), starts.begin(), starts.end());
  for (const Message& message : messages)
    EXPECT_THROW(decode(frames_of(message)), Error) << &message - messages.data();
}

}  // namespace
}  // namespace congru::test
