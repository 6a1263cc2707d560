#pragma once

#include <bit>
#include <cereal/cereal.hpp>
#include <cstring>
#include <type_traits>

#include "base/error.h"
#include "comm/messages/codec.h"

// cereal's own binary archives allocate whatever a length prefix announces, and take any byte for a bool.
// These two check both, and move payloads to and from frames without copying them.

namespace congru {

// In a frame of several payloads, so that the next one's floats are aligned.
inline std::size_t padded_size(const Payload& payload) {
  return round_up(std::ssize(payload.bytes), kFloatBytes);
}

class FrameWriter : public cereal::OutputArchive<FrameWriter, cereal::AllowEmptyClassElision> {
 public:
  explicit FrameWriter(Frames& frames) : OutputArchive(this), frames_(frames) {}

  void put(const void* data, std::size_t size) {
    frames_.fields.append(static_cast<const char*>(data), size);
  }
  // Adds that many bytes, for the caller to write.
  char* extend(std::size_t size) {
    frames_.fields.resize(frames_.fields.size() + size);
    return frames_.fields.data() + frames_.fields.size() - size;
  }
  void put(const Payload& payload) {
    const std::size_t size = payload.bytes.size();
    put(&size, sizeof size);
    if (size > 0) frames_.payloads.push_back(payload);
  }

 private:
  Frames& frames_;
};

class FrameReader : public cereal::InputArchive<FrameReader, cereal::AllowEmptyClassElision> {
 public:
  explicit FrameReader(const Frames& frames)
      : InputArchive(this), fields_(frames.fields), payloads_(frames.payloads) {}

  // Returns where the bytes begin that it passes.
  const char* skip(std::size_t size) {
    if (size > fields_.size()) throw Error("it ends early");
    return std::exchange(fields_, fields_.substr(size)).data();
  }
  void take(void* data, std::size_t size) {
    if (size > 0) std::memcpy(data, skip(size), size);
  }
  void take(Payload& payload) {
    std::size_t size = 0;
    take(&size, sizeof size);
    if (size == 0) return;
    if (payloads_.empty() || size > payloads_.front().bytes.size() - taken_)
      throw Error("a payload is missing");
    const Payload& frame = payloads_.front();
    payload = {frame.owner, frame.bytes.subspan(taken_, size)};
    taken_ += padded_size(payload);
    if (taken_ < frame.bytes.size()) return;
    payloads_ = payloads_.subspan(1);
    taken_ = 0;
  }
  // Every element of a list takes at least one byte.
  std::size_t left() const { return fields_.size() + payloads_.size(); }

 private:
  std::string_view fields_;
  std::span<const Payload> payloads_;
  std::size_t taken_ = 0;  // Of the first of those.
};

template <class T>
concept FrameArchive = std::is_same_v<T, FrameWriter> || std::is_same_v<T, FrameReader>;

template <class T>
std::enable_if_t<std::is_arithmetic_v<T>> save(FrameWriter& writer, const T& value) {
  writer.put(&value, sizeof value);
}

template <class T>
std::enable_if_t<std::is_arithmetic_v<T>> load(FrameReader& reader, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    std::uint8_t byte = 0;
    reader.take(&byte, 1);
    if (byte > 1) throw Error("a flag is neither true nor false");
    value = byte == 1;
  } else {
    reader.take(&value, sizeof value);
  }
}

template <class T>
void save(FrameWriter& writer, const cereal::BinaryData<T>& binary) {
  writer.put(binary.data, binary.size);
}

template <class T>
void load(FrameReader& reader, cereal::BinaryData<T>& binary) {
  reader.take(binary.data, binary.size);
}

template <class T>
void save(FrameWriter& writer, const cereal::SizeTag<T>& tag) {
  writer(tag.size);
}

template <class T>
void load(FrameReader& reader, cereal::SizeTag<T>& tag) {
  reader(tag.size);
  if (tag.size > reader.left()) throw Error("a list is longer than the message");
}

template <FrameArchive Archive, class T>
void serialize(Archive& archive, cereal::NameValuePair<T>& pair) {
  archive(pair.value);
}

inline void save(FrameWriter& writer, const Payload& payload) { writer.put(payload); }
inline void load(FrameReader& reader, Payload& payload) { reader.take(payload); }

// A list of numbers as the first one and the steps to the others, each in as few bytes as the largest needs.
// Ascending row ids so take one or two bytes each.
struct Differences {
  std::vector<Index>& numbers;
};

// Calls action(zero), with a zero of the unsigned type that has so many bytes.
void with_unsigned_of(std::uint8_t bytes, const auto& action) {
  if (bytes == 1) return action(std::uint8_t{});
  if (bytes == 2) return action(std::uint16_t{});
  if (bytes == 4) return action(std::uint32_t{});
  if (bytes != 8) throw Error("a list has numbers of {} bytes", bytes);
  action(std::uint64_t{});
}

inline void save(FrameWriter& writer, const Differences& list) {
  const std::span numbers(reinterpret_cast<const std::uint64_t*>(list.numbers.data()), list.numbers.size());
  writer(numbers.size());
  if (numbers.empty()) return;
  std::uint64_t all_bits = 0;
  for (std::size_t at = 1; at < numbers.size(); ++at) all_bits |= numbers[at] - numbers[at - 1];
  const auto bytes = static_cast<std::uint8_t>(std::bit_ceil((std::bit_width(all_bits | 1U) + 7U) / 8U));
  writer(numbers.front(), bytes);
  with_unsigned_of(bytes, [&]<class Step>(Step /*zero*/) {
    char* const steps = writer.extend((numbers.size() - 1) * sizeof(Step));
    const std::uint64_t* const from = numbers.data();
    for (std::size_t at = 0, count = numbers.size() - 1; at < count; ++at) {
      const auto step = static_cast<Step>(from[at + 1] - from[at]);
      std::memcpy(steps + at * sizeof step, &step, sizeof step);
    }
  });
}

inline void load(FrameReader& reader, Differences& list) {
  std::size_t count = 0;
  reader(count);
  if (count > reader.left()) throw Error("a list is longer than the message");
  list.numbers.resize(count);
  if (count == 0) return;
  std::uint64_t number = 0;
  std::uint8_t bytes = 0;
  reader(number, bytes);
  with_unsigned_of(bytes, [count, number, &reader, to = list.numbers.data()]<class Step>(Step step) {
    const char* const steps = reader.skip((count - 1) * sizeof step);
    std::uint64_t sum = number;
    to[0] = static_cast<Index>(sum);
    for (std::size_t at = 1; at < count; ++at) {
      std::memcpy(&step, steps + (at - 1) * sizeof step, sizeof step);
      to[at] = static_cast<Index>(sum += step);
    }
  });
}

// An enumeration, with its last value.
template <class Enum>
struct UpTo {
  Enum& value;
  Enum last;
};
template <class Enum>
UpTo(Enum&, Enum) -> UpTo<Enum>;

template <FrameArchive Archive, class Enum>
void serialize(Archive& archive, UpTo<Enum>& bounded) {
  archive(bounded.value);
  if (bounded.value > bounded.last) throw Error("a choice is out of range");
}

}  // namespace congru

CEREAL_SETUP_ARCHIVE_TRAITS(congru::FrameReader, congru::FrameWriter)
