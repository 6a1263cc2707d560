#include "saves/shard_file.h"

#include <algorithm>

#include "ops/bfloat16_rows.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

constexpr Index kBlockBytes = 4096;
constexpr Index kChecksumBytes = sizeof(std::uint64_t);
constexpr const char* kChecksums = "checksums";

std::unique_ptr<SafetensorsHeader> header_of(const InputFile& file) try {
  return std::make_unique<SafetensorsHeader>(file, SafetensorsHeader::kAnyType);
} catch (const UsageError&) {
  throw DamagedSave("{} is cut short or altered", file.path().filename().string());
}

}  // namespace

std::string tensor_name(std::string_view parameter, std::string_view field, Index piece) {
  return fmt::format("{}/{}/{}", without_compiler_prefix(std::string(parameter)), field, piece);
}

ShardWriter::ShardWriter(const Path& path, std::vector<NamedShape> tensors, Metadata metadata)
    : file_(file_system_of(path)->create(path)) {
  for (const NamedShape& tensor : tensors) bytes_left_ += tensor.bytes();
  tensors.push_back({kChecksums, {divide_up(bytes_left_, kBlockBytes)}, ElementType::kI64});
  const std::string header = safetensors_header(tensors, std::move(metadata));
  size_ = std::ssize(header) + bytes_left_ + tensors.back().bytes();
  file_->write(std::as_bytes(std::span(header)));
  checksum_.add(header);
}

void ShardWriter::write(std::span<const std::byte> bytes) {
  file_->write(bytes);
  bytes_left_ -= std::ssize(bytes);
  while (!bytes.empty()) {
    auto part = bytes.first(std::min(bytes.size(), kBlockBytes - open_block_.size()));
    bytes = bytes.subspan(part.size());
    if (std::ssize(part) < kBlockBytes) {
      open_block_.insert(open_block_.end(), part.begin(), part.end());
      part = open_block_;
    }
    if (std::ssize(part) < kBlockBytes) return;
    block_checksums_.push_back(hash_of(part));
    open_block_.clear();
  }
}

std::string ShardWriter::finish() {
  expect(bytes_left_ == 0, "as many values as the header announced");
  if (!open_block_.empty()) block_checksums_.push_back(hash_of(open_block_));
  const auto trailer = std::as_bytes(std::span(block_checksums_));
  file_->write(trailer);
  file_->finish();
  return checksum_.add(trailer).digest();
}

ShardReader::ShardReader(std::shared_ptr<const FileSystem> files, Path path)
    : files_(std::move(files)),
      path_(std::move(path)),
      size_(file().size()),
      header_(header_of(file())),
      checksums_(find(kChecksums)) {
  if (is_of_old_format()) return;
  const Index blocks = divide_up(checksums_->offset - header_->bytes, kBlockBytes);
  if (checksums_->offset + blocks * kChecksumBytes != size_)
    throw DamagedSave("{} is cut short or altered", path_.filename().string());
}

const InputFile& ShardReader::file() const try {
  if (!file_) file_ = files_->open(path_);
  return *file_;
} catch (const Error&) {
  // As when another server has found the checkpoint damaged, and so had it set aside.
  if (!files_->exists(path_)) throw DamagedSave("{} is missing", path_.filename().string());
  throw;
}

const SafetensorsReader::Entry* ShardReader::find(const std::string& name) const {
  const auto found = tensors().find(name);
  return found == tensors().end() ? nullptr : &found->second;
}

void ShardReader::read_checked(Index offset, std::span<std::byte> bytes) const {
  if (is_of_old_format() || bytes.empty()) return file().read(offset, bytes);
  const auto refuse = [&] { throw DamagedSave("{} does not match its checksum", path_.filename().string()); };
  const Index start = header_->bytes;
  if (offset + std::ssize(bytes) > checksums_->offset) refuse();
  const Index first = (offset - start) / kBlockBytes;
  std::vector<std::uint64_t> expected(divide_up(offset - start + std::ssize(bytes), kBlockBytes) - first);
  file().read(checksums_->offset + first * kChecksumBytes, std::as_writable_bytes(std::span(expected)));
  const Range range =
      chunk(checksums_->offset, start + first * kBlockBytes, std::ssize(expected) * kBlockBytes);
  const auto blocks = std::make_unique_for_overwrite<std::byte[]>(range.count);
  file().read(range.first, std::span(blocks.get(), range.count));
  for (Index block = 0; block < std::ssize(expected); ++block) {
    const Range own = chunk(range.count, block * kBlockBytes, kBlockBytes);
    if (hash_of(std::span(&blocks[own.first], own.count)) != expected[block]) refuse();
  }
  std::copy_n(&blocks[offset - range.first], bytes.size(), bytes.begin());
}

void ShardReader::read(const SafetensorsReader::Entry& tensor, ElementType type, Index first,
                       std::span<std::byte> bytes) const {
  const Index each = bytes_of(type);
  if (tensor.type != type || first < 0 || first + std::ssize(bytes) / each > element_count(tensor.shape))
    throw DamagedSave("{} lacks values", path_.filename().string());
  read_checked(tensor.offset + first * each, bytes);
}

void ShardReader::read(const SafetensorsReader::Entry& tensor, Index first, std::span<float> values) const {
  if (tensor.type != ElementType::kBf16)
    return read(tensor, ElementType::kF32, first, std::as_writable_bytes(values));
  std::vector<std::byte> packed(values.size() * kBfloat16Bytes);
  read(tensor, tensor.type, first, packed);
  unpack_bfloat16(packed.data(), values);
}

void ShardReader::read(const SafetensorsReader::Entry& tensor, Index first, std::span<Index> numbers) const {
  read(tensor, ElementType::kI64, first, std::as_writable_bytes(numbers));
}

std::string ShardReader::checksum() const {
  if (is_of_old_format()) return Checksum().add(file()).digest();
  Checksum checksum;
  for (const Range range :
       {Range{0, header_->bytes}, Range{checksums_->offset, size_ - checksums_->offset}}) {
    std::vector<std::byte> bytes(range.count);
    file().read(range.first, bytes);
    checksum.add(bytes);
  }
  return checksum.digest();
}

void ShardReader::check_every_block() const {
  std::vector<std::byte> part(128 * kBlockBytes);
  const Index end = is_of_old_format() ? 0 : checksums_->offset;
  for (Index offset = header_->bytes; offset < end; offset += std::ssize(part))
    read_checked(offset, std::span(part).first(chunk(end, offset, std::ssize(part)).count));
}

}  // namespace congru
