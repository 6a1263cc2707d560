#include "saves/shard_file.h"

#include <numeric>

#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

TEST(ShardFile, AReaderChecksTheBlocksThatItReadsAndNoOthers) {
  const Sandbox sandbox;
  std::vector<float> values(5001);
  std::iota(values.begin(), values.end(), 0.0F);
  const std::vector<Index> ids{-1, Index{1} << 62};
  ShardWriter writer(sandbox / "shard", {{"w", {5001}}, {"ids", {2}, ElementType::kI64}});
  for (const Range part : {Range{0, 7}, Range{7, 3000}, Range{3007, 1994}})
    writer.write(std::as_bytes(std::span(values).subspan(part.first, part.count)));
  writer.write(std::as_bytes(std::span(ids)));
  const std::string checksum = writer.finish();

  std::string bytes = read_file(sandbox / "shard");
  bytes[ShardReader(sandbox / "shard").tensors().at("w").offset + 2500 * kFloatBytes] ^= 1;
  const ShardReader file(sandbox.write("damaged", bytes));
  EXPECT_EQ(file.checksum(), checksum);
  std::vector<float> part(1000);
  file.read(file.tensors().at("w"), 1001, part);
  EXPECT_TRUE(std::ranges::equal(part, std::span(values).subspan(1001, 1000)));
  std::vector<Index> numbers(2);
  file.read(file.tensors().at("ids"), 0, numbers);
  EXPECT_EQ(numbers, ids);
  EXPECT_THROW(file.read(file.tensors().at("w"), 1100, part), DamagedSave);
  EXPECT_THROW(file.check_every_block(), DamagedSave);
}

}  // namespace
}  // namespace congru::test
