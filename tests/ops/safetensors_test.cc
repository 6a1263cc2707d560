#include "ops/safetensors.h"

#include "ops/error.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

std::string file_with(const std::string& header, std::size_t data_bytes) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return length + header + std::string(data_bytes, '\0');
}

TEST(Safetensors, ReadsBackWhatWasStreamed) {
  const Sandbox sandbox;
  const std::vector<NamedShape> shapes{{"z", {2, 2}}, {"empty", {0, 3}}, {"a", {1}}};
  SafetensorsWriter writer(sandbox / "file", shapes, {{"note", "text"}});
  writer.write(std::vector<float>{1, 2, 3});
  writer.write(std::vector<float>{4, 5});
  EXPECT_FALSE(std::filesystem::exists(sandbox / "file"));
  const std::string checksum = writer.finish();

  EXPECT_EQ(checksum, Checksum().add(File::open(sandbox / "file")).digest());
  EXPECT_EQ(read_tensors(sandbox / "file"), (Tensors{{"z", {1, 2, 3, 4}}, {"empty", {}}, {"a", {5}}}));
  EXPECT_EQ(SafetensorsReader(sandbox / "file").metadata().at("note"), "text");
}

TEST(Safetensors, AnUnfinishedFileLeavesNothingBehind) {
  const Sandbox sandbox;
  SafetensorsWriter(sandbox / "file", std::vector<NamedShape>{{"a", {2}}}).write(std::vector<float>{1});
  EXPECT_TRUE(std::filesystem::is_empty(sandbox.path()));
}

TEST(Safetensors, MalformedFilesAreRefusedByName) {
  const Sandbox sandbox;
  for (const std::string& bytes :
       {std::string(), std::string(20, '\xFF'), file_with("[1]", 0), file_with("{\"a\":", 0),
        file_with(R"({"a":1})", 0), file_with(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})", 4),
        file_with(R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})", 8),
        file_with(R"({"a":{"dtype":"F32","shape":[4611686018427387904,4],"data_offsets":[0,0]}})", 8),
        file_with(R"({"a":{"dtype":"F16","shape":[2],"data_offsets":[0,4]}})", 4)}) {
    const std::string path = sandbox.write("bad", bytes);
    EXPECT_TRUE(mentions(message_of<UsageError>([&] { SafetensorsReader{path}; }), {path}));
  }
}

}  // namespace
}  // namespace congru::test
