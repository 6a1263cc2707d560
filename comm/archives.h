#pragma once

#include <cereal/cereal.hpp>
#include <cstring>
#include <type_traits>

#include "base/error.h"
#include "comm/codec.h"

// cereal's own binary archives allocate whatever a length prefix announces, and take any byte for a bool.
// These two check both, and move payloads to and from frames without copying them.

namespace congru {

class FrameWriter : public cereal::OutputArchive<FrameWriter, cereal::AllowEmptyClassElision> {
 public:
  explicit FrameWriter(Frames& frames) : OutputArchive(this), frames_(frames) {}

  void put(const void* data, std::size_t size) {
    frames_.fields.append(static_cast<const char*>(data), size);
  }
  void put(const Payload& payload) { frames_.payloads.push_back(payload); }

 private:
  Frames& frames_;
};

class FrameReader : public cereal::InputArchive<FrameReader, cereal::AllowEmptyClassElision> {
 public:
  explicit FrameReader(const Frames& frames)
      : InputArchive(this), fields_(frames.fields), payloads_(frames.payloads) {}

  void take(void* data, std::size_t size) {
    if (size > fields_.size()) throw Error("it ends early");
    if (size > 0) std::memcpy(data, fields_.data(), size);
    fields_.remove_prefix(size);
  }
  void take(Payload& payload) {
    if (payloads_.empty()) throw Error("a payload is missing");
    payload = payloads_.front();
    payloads_ = payloads_.subspan(1);
  }
  // Every element of a list takes at least one byte or one payload.
  std::size_t left() const { return fields_.size() + payloads_.size(); }

 private:
  std::string_view fields_;
  std::span<const Payload> payloads_;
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
