#include "ops/copying_collective.h"

namespace congru {

CopyingCollective::CopyingCollective(Device& device, Index rank, std::shared_ptr<Board> board,
                                     Rendezvous& rendezvous)
    : device_(device), rank_(rank), board_(std::move(board)), rendezvous_(rendezvous), term_(device) {}

void CopyingCollective::all_reduce(std::span<const Matrix> sums) {
  for (const Matrix& sum : sums) pending_.push_back({sum, std::nullopt});
}

void CopyingCollective::broadcast(std::span<const Broadcast> broadcasts) {
  for (const auto& [values, root] : broadcasts) pending_.push_back({values, root});
}

void CopyingCollective::finish() {
  constexpr Index kFloatsAtOnce = 1 << 18;
  for (const auto& [whole, root] : pending_) {
    for (Index first = 0; first < whole.size(); first += kFloatsAtOnce) {
      const Matrix part{whole.data + first, 1, chunk(whole.size(), first, kFloatsAtOnce).count};
      if (root.value_or(rank_) == rank_) post(part);
      rendezvous_.meet();
      take({part, root});
      rendezvous_.meet();
    }
  }
  pending_.clear();
}

void CopyingCollective::post(ConstMatrix values) {
  std::vector<float>& posted = (*board_)[rank_];
  posted.resize(values.size());
  device_.download(values.data, std::as_writable_bytes(std::span(posted)));
  device_.wait();
}

void CopyingCollective::take(const Pending& operation) {
  const auto upload = [&](Index rank, Matrix to) {
    expect(std::ssize((*board_)[rank]) == to.size(), "equal sizes on every rank");
    device_.upload(std::as_bytes(std::span((*board_)[rank])), to.data);
  };
  if (const Index first = operation.root.value_or(0); first != rank_) upload(first, operation.values);
  for (Index rank = 1; !operation.root && rank < std::ssize(*board_); ++rank) {
    upload(rank, term_.resize(1, operation.values.cols));
    device_.copy(term_.view(), operation.values, Write::kAdd);
  }
}

}  // namespace congru
