#include "ops/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"

namespace congru {
namespace {

static_assert(std::endian::native == std::endian::little,
              "files and messages hold raw little-endian numbers");

constexpr Index kLengthBytes = 8;
constexpr Index kLargestHeader = 100'000'000;  // The format's own limit.
constexpr std::string_view kFormatVersion = "1";

// In the order of ElementType.
constexpr std::array<std::string_view, 10> kTypeNames{"F32", "F64", "F16", "BF16", "I64",
                                                      "I32", "I16", "I8",  "U8",   "BOOL"};

float from_half(std::uint16_t bits) {
  const auto exponent = static_cast<int>(bits >> 10U & 31U);
  const auto fraction = static_cast<float>(bits & 1023U);
  float size = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15U == 0 ? size : -size;
}

template <class Stored, class Widen>
void read_converted(const File& file, Index offset, std::span<float> values, const Widen& widen) {
  std::vector<Stored> stored(values.size());
  file.read(offset, std::as_writable_bytes(std::span(stored)));
  std::ranges::transform(stored, values.begin(), widen);
}

[[noreturn]] void malformed(const Path& path, std::string_view fault) {
  throw UsageError(
      "{} is not a whole safetensors file: {}; write it again, as safetensors.torch.save_file does",
      path.string(), fault);
}

std::string read_header(const InputFile& file) {
  Index length = 0;
  if (file.size() < kLengthBytes) malformed(file.path(), "it has no header");
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 0 || length > std::min(kLargestHeader, file.size() - kLengthBytes)) {
    malformed(file.path(), "the length of its header is wrong");
  }
  std::string header(length, ' ');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

// `data` is the part of the file after the header.
SafetensorsReader::Entry parse_entry(const Path& path, const std::string& name, const nlohmann::json& entry,
                                     Range data, SafetensorsHeader::Types types) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(kTypeNames, type_name);
  const auto type = static_cast<ElementType>(known - kTypeNames.begin());
  if (known == kTypeNames.end() || (type >= ElementType::kI64 && types == SafetensorsHeader::kFloats)) {
    throw UsageError(
        "{}: {} holds {} values, but Congru reads F32, F64, F16 and BF16; convert it with .float() before "
        "saving",
        path.string(), name, type_name);
  }
  auto shape = entry.at("shape").get<Shape>();
  const auto [first, end] = entry.at("data_offsets").get<std::pair<Index, Index>>();
  Index bytes = bytes_of(type);
  for (const Index extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      malformed(path, name + " has a bad shape");
  }
  if (first < 0 || end < first || end > data.count || end - first != bytes) {
    malformed(path, "the values of " + name + " are not all there");
  }
  return {std::move(shape), data.first + first, type};
}

}  // namespace

Index element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies{});
}

Index bytes_of(ElementType type) {
  return std::array{4, 8, 2, 2, 8, 4, 2, 1, 1, 1}.at(static_cast<std::size_t>(type));
}

std::string safetensors_header(std::span<const NamedShape> tensors, Metadata metadata) {
  metadata["format"] = "pt";
  metadata["congru_format"] = kFormatVersion;
  nlohmann::json entries = {{"__metadata__", metadata}};
  Index offset = 0;
  for (const NamedShape& tensor : tensors) {
    entries[tensor.name] = {{"dtype", kTypeNames.at(static_cast<std::size_t>(tensor.type))},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string header = entries.dump();
  const Index length = round_up(std::ssize(header), kLengthBytes);
  header.resize(length, ' ');
  return header.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
}

SafetensorsWriter::SafetensorsWriter(const Path& path, std::span<const NamedShape> tensors, Metadata metadata)
    : path_(path), draft_path_(draft_of(path)), draft_(File::create(draft_path_.path())) {
  for (const NamedShape& tensor : tensors) bytes_left_ += tensor.bytes();
  draft_.write(safetensors_header(tensors, std::move(metadata)));
}

void SafetensorsWriter::write(std::span<const std::byte> bytes) {
  bytes_left_ -= std::ssize(bytes);
  draft_.write(bytes);
}

void SafetensorsWriter::finish() {
  expect(bytes_left_ == 0, "as many values as the header announced");
  draft_.sync();
  draft_.close();
  publish(path_);
}

SafetensorsHeader::SafetensorsHeader(const InputFile& file, Types types) {
  const Path& path = file.path();
  const std::string text = read_header(file);
  bytes = kLengthBytes + std::ssize(text);
  const Index size = file.size();
  try {
    const auto header = nlohmann::json::parse(text, [&](int depth, auto /*event*/, const auto& /*parsed*/) {
      constexpr int kDeepest = 8;
      if (depth > kDeepest) malformed(path, "its header is nested more than 8 deep");
      return true;
    });
    if (!header.is_object()) malformed(path, "its header is not a JSON object");
    if (const auto found = header.find("__metadata__"); found != header.end() && !found->is_null())
      found->get_to(metadata);
    if (const auto format = metadata.find("congru_format");
        format != metadata.end() && format->second != kFormatVersion) {
      throw UsageError("{} has format {}, but this congru reads up to {}; use a newer congru", path.string(),
                       format->second, kFormatVersion);
    }
    for (const auto& [name, entry] : header.items()) {
      if (name != "__metadata__")
        tensors[name] = parse_entry(path, name, entry, {bytes, size - bytes}, types);
    }
  } catch (const nlohmann::json::exception&) {
    malformed(path, "its header does not describe tensors");
  }
}

void SafetensorsReader::read(const std::string& name, Index first, std::span<float> values) const {
  const auto found = tensors().find(name);
  if (found == tensors().end() || first < 0 ||
      first + std::ssize(values) > element_count(found->second.shape)) {
    throw Error("{} lacks values of {}", file_.path().string(), name);
  }
  const Index offset = found->second.offset + first * bytes_of(found->second.type);
  switch (found->second.type) {
    case ElementType::kF32:
      return file_.read(offset, std::as_writable_bytes(values));
    case ElementType::kF64:
      return read_converted<double>(file_, offset, values,
                                    [](double value) { return static_cast<float>(value); });
    case ElementType::kF16:
      return read_converted<std::uint16_t>(file_, offset, values, from_half);
    case ElementType::kBf16:
      return read_converted<std::uint16_t>(
          file_, offset, values, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
    default:
      throw Error("{} has integers in {}", file_.path().string(), name);
  }
}

}  // namespace congru
