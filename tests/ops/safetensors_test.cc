#include "ops/safetensors.h"

#include "base/error.h"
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
  writer.finish();

  EXPECT_EQ(read_tensors(sandbox / "file"), (TensorValues{{"z", {1, 2, 3, 4}}, {"empty", {}}, {"a", {5}}}));
  EXPECT_EQ(SafetensorsReader(sandbox / "file").metadata().at("note"), "text");
}

TEST(Safetensors, OtherFloatsAreReadAsFloat32) {
  using namespace std::string_literals;
  const Sandbox sandbox;
  const auto read = [&](const std::string& type, int count, const std::string& bytes) {
    const std::string header = fmt::format(R"({{"a":{{"dtype":"{}","shape":[{}],"data_offsets":[0,{}]}}}})",
                                           type, count, bytes.size());
    return read_tensors(sandbox.write("file", file_with(header, 0) + bytes)).at("a");
  };
  EXPECT_EQ(read("F16", 4, "\x00\x3C\x40\xC1\x01\x00\xFF\x7B"s),
            (std::vector<float>{1, -2.625F, 0x1p-24F, 65504}));
  EXPECT_EQ(read("BF16", 2, "\x80\x3F\x28\xC0"s), (std::vector<float>{1, -2.625F}));
  EXPECT_EQ(read("F64", 1, "\0\0\0\0\0\0\x05\xC0"s), (std::vector<float>{-2.625F}));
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
        file_with(R"({"a":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}})", 4)}) {
    const std::string path = sandbox.write("bad", bytes);
    EXPECT_TRUE(mentions(message_of<UsageError>([&] { SafetensorsReader{path}; }), {path}));
  }
}

}  // namespace
}  // namespace congru::test
