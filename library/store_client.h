#pragma once

#include <algorithm>
#include <map>

#include "comm/remote_parameters.h"
#include "library/store_connection.h"

namespace congru {

// One rank's side of the protocol, for one thread, on host memory and on arguments that are checked. What the
// scheduler refuses is a UsageError. After any other exception, the run is over.
class StoreClient {
 public:
  using StartingValues = std::map<ParameterId, std::shared_ptr<const std::vector<float>>>;

  // Waits for all ranks, and for the starting values of rank 0.
  StoreClient(StoreConnection& connection, const Declare& declare, const StartingValues& values);

  // Without rows, these take the whole parameter.
  void pull(ParameterId parameter, std::optional<Ids> rows, float* out);
  void add(ParameterId parameter, std::optional<Ids> rows, const float* values);
  void step(Index count);
  void set_rate(double rate) { new_rate_ = rate; }
  // Until they are applied, by when every server has all that this rank has sent.
  void await_own_steps();
  void call(const Call& call);
  bool has_unsent_pushes() const { return std::ranges::count(pushed_, true) > 0; }
  Index steps_done() const { return steps_done_; }

 private:
  void assign(ParameterId parameter, const std::shared_ptr<const std::vector<float>>& values);
  void request(std::span<const Lookup> lookups, bool dense);
  void pull_rows(ParameterId table, Ids ids, float* out);

  StoreConnection& connection_;
  Start start_;
  Layout layout_;
  std::unique_ptr<Device> cpu_;
  RemoteParameters parameters_;
  std::vector<RowSparse> row_sums_;  // By parameter, as is the next.
  std::vector<bool> pushed_;
  RowIndex index_;
  std::vector<Index> every_row_;
  std::optional<double> new_rate_;
  Index steps_done_ = 0;
  bool step_is_open_ = false;  // At every server, as an answer has shown.
  bool has_dense_ = false;
};

// The next message, if one comes in time. One that ends the run is an Error.
std::optional<Incoming> next_message(StoreConnection& connection, std::chrono::milliseconds timeout);
Reply ask_scheduler(StoreConnection& connection, const Call& call);

}  // namespace congru
