#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/collective.h"
#include "ops/dense.h"
#include "ops/rendezvous.h"

namespace congru {

// A collective over any devices, through host memory, adding in rank order. It puts all work off until
// `finish`, so code that would race with NCCL gives wrong answers here too.
class CopyingCollective final : public Collective {
 public:
  // What the ranks share: a place for each one's values.
  using Board = std::vector<std::vector<float>>;

  CopyingCollective(Device& device, Index rank, std::shared_ptr<Board> board, Rendezvous& rendezvous);

  void all_reduce(std::span<const Matrix> sums) override;
  void broadcast(std::span<const Broadcast> broadcasts) override;
  void finish() override;
  void abort() noexcept override { pending_.clear(); }

 private:
  struct Pending {
    Matrix values;
    std::optional<Index> root;  // None for a sum.
  };

  void post(ConstMatrix values);
  void take(const Pending& operation);

  Device& device_;
  Index rank_;
  std::shared_ptr<Board> board_;
  Rendezvous& rendezvous_;
  std::vector<Pending> pending_;
  Dense term_;
};

}  // namespace congru
