#include "comm/codec.h"

#include "ops/error.h"
#include "tests/support/mailbag.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

Frames sample_push() {
  return encode({worker_id(2), Push{7, 1, RowValues{{3, {5, 1}}, payload_of({1.5F, -2})}}});
}

TEST(Codec, APushComesBackWithItsValuesUncopied) {
  const Frames frames = sample_push();
  const Envelope envelope = decode(frames);
  EXPECT_EQ(envelope.from, worker_id(2));
  const auto& push = std::get<Push>(envelope.message);
  const auto& [rows, values] = std::get<RowValues>(push.gradient);
  EXPECT_EQ(push.step, 7);
  EXPECT_EQ(rows.ids, (std::vector<Index>{5, 1}));
  EXPECT_EQ(floats_in(values), (std::vector<float>{1.5F, -2}));
  EXPECT_EQ(values.bytes.data(), frames.payloads.at(0).bytes.data());
}

TEST(Codec, EveryTruncationIsAnError) {
  const Frames whole =
      encode({kScheduler, Start{.blueprint = {{{"name", {2, 3}}}}, .token_folder = "folder"}});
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
  Frames frames = encode({worker_id(0), Failed{""}});
  frames.fields[frames.fields.size() - 3] = '\x7F';
  EXPECT_TRUE(mentions(message_of<Error>([&] { decode(frames); }), {"longer than the message"}));
}

TEST(Codec, AnotherVersionOrAnUnknownRoleIsNamed) {
  const auto with_byte = [](std::size_t at) {
    Frames frames = encode({worker_id(0), Ready{}});
    frames.fields[at] = 99;
    return message_of<Error>([&] { decode(frames); });
  };
  EXPECT_TRUE(mentions(with_byte(0), {"not from Congru"}));
  EXPECT_TRUE(mentions(with_byte(4), {"protocol 99"}));
  EXPECT_TRUE(mentions(with_byte(8), {"out of range"}));
}

}  // namespace
}  // namespace congru::test
