#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "comm/messages/role.h"

namespace congru::test {

// Keeps what a role sends.
class Mailbag final : public Outbox {
 public:
  void send(TaskId to, Message message) override { sent_.emplace_back(to, std::move(message)); }

  // Removes and returns the messages of one type.
  template <class Type>
  std::vector<std::pair<TaskId, Type>> take() {
    std::vector<std::pair<TaskId, Type>> taken;
    std::erase_if(sent_, [&](const auto& letter) {
      const auto* message = std::get_if<Type>(&letter.second);
      if (message != nullptr) taken.emplace_back(letter.first, *message);
      return message != nullptr;
    });
    return taken;
  }

 private:
  std::vector<std::pair<TaskId, Message>> sent_;
};

inline Payload payload_of(std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {owner, std::as_bytes(std::span(*owner))};
}

inline std::vector<float> floats_in(const Payload& payload) {
  std::vector<float> values(payload.bytes.size() / sizeof(float));
  std::ranges::copy(payload.bytes, std::as_writable_bytes(std::span(values)).begin());
  return values;
}

}  // namespace congru::test
