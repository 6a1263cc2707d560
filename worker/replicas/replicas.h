#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "models/model.h"
#include "worker/replicas/mirrored_parameters.h"
#include "worker/replicas/reduced_parameters.h"
#include "worker/replicas/replica_threads.h"

namespace congru {

// Several copies of a model, each on its own device and its own share of a slice's lanes, which together act
// as one model.
class Replicas final : public Model {
 public:
  struct Member {
    Link* link;
    Model* model;
    // Without servers, each has all parameters on its own device. With them, only the first has any.
    Parameters* parameters;
  };

  Replicas(const std::vector<Member>& members, const ModelInfo& model_info, ReplicaThreads& threads);

  // The parameters given are the first member's.
  void begin(Parameters& first, const Slice& slice, const Slice& likely_next) override;
  std::optional<Score> advance(Parameters& first) override;

 private:
  void pull_from_servers();

  ReplicaThreads& threads_;
  std::vector<Member> members_;
  std::deque<MirroredParameters> mirrors_;  // Empty without servers.
  std::vector<MirroredParameters*> mirror_list_;
  ReducedParameters::Board board_;
  std::deque<ReducedParameters> reduced_;
  std::vector<std::optional<Score>> scores_;
};

}  // namespace congru
