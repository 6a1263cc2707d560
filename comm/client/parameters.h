#pragma once

#include <span>

#include "comm/messages/messages.h"
#include "ops/row_sparse.h"

namespace congru {

// The rows of a table that a slice looks up. The index must stay as it is until the next pull.
struct Lookup {
  ParameterId table = 0;
  const RowIndex* index = nullptr;
};

enum class PullState : std::uint8_t { kWaiting, kArrived, kPassed };

// A worker's view of the weights, wherever they are kept. All matrices are on the worker's device.
class Parameters {
 public:
  virtual ~Parameters() = default;

  // Asks for the dense weights and these rows, as the slice must see them. It does not wait. A slice may pull
  // again for other rows.
  virtual void pull(const Slice& slice, std::span<const Lookup> lookups) = 0;
  // A hint of what the worker's next slice will pull. It changes no result.
  virtual bool takes_hints() const { return false; }
  virtual void prefetch(const Slice& /*next*/, std::span<const Lookup> /*lookups*/) {}
  // Takes a server's answer.
  virtual void receive(TaskId from, const Message& message) = 0;
  virtual PullState state() const = 0;
  // Whether the rows have arrived, and the dense parameters before this one.
  virtual bool arrived_before(ParameterId /*parameter*/) const { return state() == PullState::kArrived; }

  // Of what has arrived:
  virtual ConstMatrix dense(ParameterId parameter) = 0;
  // A row of `out` for each id of a lookup that was pulled.
  virtual void gather(const Lookup& lookup, Matrix out) = 0;

  // Names the slice that the pushes from now on are of.
  virtual void begin_pushes(const Compute& /*compute*/) {}
  // A training slice says, before it ends, how many tokens its loss is the sum of.
  virtual void set_tokens(Index /*tokens*/) {}
  // A training slice pushes every parameter once, though nothing of a frozen one goes anywhere. A dense one's
  // gradient is written here first.
  virtual Matrix gradient(ParameterId parameter) = 0;
  virtual void push(ParameterId parameter) = 0;
  // A table's gradient, or a carried table's new rows. They must be merged, stay as they are until the
  // slice ends, and be cleared before they change.
  virtual void push(ParameterId table, const RowSparse& rows) = 0;
  // Waits until what was pushed so far has left a GPU, and sends it.
  virtual void send_pushed() {}
  // After a training slice's last push.
  virtual void end_slice() {}
};

}  // namespace congru
