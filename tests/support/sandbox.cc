#include "tests/support/sandbox.h"

#include <fmt/format.h>

#include <cmath>
#include <random>

#include "ops/safetensors.h"

namespace congru::test {

std::string Sandbox::write(const Path& name, std::string_view bytes) const {
  const Path path = *this / name;
  std::filesystem::create_directories(path.parent_path());
  File::create(path).write(bytes);
  return path;
}

Path beside_tests(const Path& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

std::string sample_text(Index lines, unsigned seed, Index words) {
  std::mt19937 engine(seed);
  const auto below = [&](Index limit) { return static_cast<Index>(engine() % limit); };
  std::string text;
  for (Index line = 0; line < lines; ++line) {
    Index word = below(words);
    for (Index left = 3 + below(6); left > 0; --left) {
      text += fmt::format("w{}{}", word, left > 1 ? ' ' : '\n');
      word = (7 * word + 1 + below(2)) % words;
    }
  }
  return text;
}

TensorValues read_tensors(const Path& path) {
  const File file = File::open(path);
  TensorValues tensors;
  for (const auto& [name, entry] : SafetensorsHeader(file, SafetensorsHeader::kAnyType).tensors) {
    if (entry.type == ElementType::kI64) continue;
    tensors[name].resize(element_count(entry.shape));
    // A shard file has integers too, which a SafetensorsReader refuses.
    entry.type == ElementType::kF32
        ? file.read(entry.offset, std::as_writable_bytes(std::span(tensors[name])))
        : SafetensorsReader(path).read(name, 0, tensors[name]);
  }
  return tensors;
}

double distance(const TensorValues& a, const TensorValues& b) {
  double squares = 0;
  for (const auto& [name, values] : a) {
    for (std::size_t at = 0; at < values.size(); ++at) squares += std::pow(values[at] - b.at(name).at(at), 2);
  }
  return std::sqrt(squares);
}

testing::AssertionResult mentions(std::string_view text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string_view::npos) {
      return testing::AssertionFailure() << "\"" << part << "\" is not in: " << text;
    }
  }
  return testing::AssertionSuccess();
}

Path shard_file(const Path& checkpoint, Index shard) {
  for (const Path& path : std::filesystem::directory_iterator(checkpoint)) {
    if (path.filename().string().starts_with(fmt::format("shard-{}-", shard))) return path;
  }
  throw Error("{} has no shard {}", checkpoint.string(), shard);
}

std::string damage_newest_checkpoint(const Path& folder) {
  Path newest;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (std::filesystem::exists(entry.path() / "manifest.json", ignored))
      newest = std::max(newest, entry.path());
  }
  if (newest.empty()) return "";
  const Path file = shard_file(newest, 0);
  std::string bytes = read_file(file);
  bytes.replace(SafetensorsHeader(File::open(file), SafetensorsHeader::kAnyType).bytes, 4, 4, '!');
  File::create(file).write(bytes);
  return newest.filename();
}

}  // namespace congru::test
