#include "saves/digest.h"

#include <fmt/format.h>

#include "base/checksum.h"
#include "job/layout.h"

namespace congru {
namespace {

std::uint64_t term_of(Index id, std::span<const float> values) {
  return hash_of_id(static_cast<Index>(hash_of(std::as_bytes(values)) + hash_of_id(id)));
}

}  // namespace

void Digest::add_row(Index id, const float* row, Index cols) {
  *this += {term_of(id, std::span(row, cols)), 1};
}

void Digest::remove_row(Index id, const float* row, Index cols) {
  *this += {-term_of(id, std::span(row, cols)), -1};
}

void Digest::add_rows(Ids ids, ConstMatrix values) {
  for (Index at = 0; at < values.rows; ++at) add_row(ids[at], values.row(at), values.cols);
}

void Digest::add_elements(Index first, std::span<const float> values) {
  for (Index at = 0; at < std::ssize(values); at += Layout::kBlockFloats)
    sum += term_of(first + at, values.subspan(at, chunk(std::ssize(values), at, Layout::kBlockFloats).count));
}

std::string digest_of(const Digests& digests) {
  Checksum checksum;
  for (const auto& [name, digest] : digests) checksum.add(fmt::format("{:016x}{}\n", digest.sum, name));
  return checksum.digest();
}

}  // namespace congru
