#pragma once

#include <functional>
#include <map>

#include "comm/messages/role.h"
#include "server/shard.h"

namespace congru {

// Sends a shard's weights to the workers that have asked, in parts.
class Answers {
 public:
  // `continue_update` does a stretch of the shard's update, so that a piece leaves while the next is updated.
  Answers(Shard& shard, const Job& job, Outbox& outbox, std::function<void()> continue_update);

  // Unless `last`, `send_changes` must follow.
  void send(TaskId to, const Pull& pull, bool last = true);
  // `changed` gives the places, among some of the pull's ids, of the rows that must travel again.
  void send_changes(TaskId to, const Pull& pull,
                    const std::function<std::vector<Index>(const RowIds&)>& changed);
  void weights_change() { packed_weights_.clear(); }

 private:
  class Parts;

  Dense& room_for(Index floats);
  Payload for_the_wire(ParameterId parameter, Payload floats) const;
  // `rows` lie in `room`.
  Payload for_the_wire(ParameterId table, int slot, Dense& room, Matrix rows) const;
  Payload weights_of(PieceId piece);
  Payload state_of(PieceId piece, int slot);

  Shard& shard_;
  const Job& job_;
  Outbox& outbox_;
  std::function<void()> continue_update_;
  std::map<PieceId, Payload> packed_weights_;  // Until the next update, for all workers.
  std::vector<Dense> rooms_;  // For rows. Each is free again once its messages are done with.
};

}  // namespace congru
