#pragma once

#include <string>
#include <vector>

#include "comm/messages/payload.h"
#include "comm/net/shared_heap.h"

// Within a host, payloads that lie in the sender's SharedHeap are not copied: a note says where they are. The
// sender keeps them as they are until the receiver marks the loan as returned, in a ledger that both have
// mapped. The first notes only offer the heap, so payloads go through the socket unless that was accepted.

namespace congru {

struct Ledger;

// The sending end of one link.
class Lender {
 public:
  explicit Lender(std::shared_ptr<SharedHeap> heap);

  // Returns the note that must go with the message, or nothing. It takes the payloads if it lends them.
  std::string lend(std::vector<Payload>& payloads);
  // Lets go of what was returned.
  void reclaim();
  // For a link that is closed: whether nobody can still be reading.
  bool is_settled();

 private:
  struct Loan {
    std::size_t slot;
    std::vector<Payload> payloads;
  };

  std::shared_ptr<SharedHeap> heap_;
  Memory ledger_memory_;
  Ledger* ledger_;
  std::vector<Loan> loans_;
  std::vector<std::size_t> free_slots_;
};

// The receiving end of one link.
class Borrower {
 public:
  // The payloads that the note lends, if any. A note that makes no sense is an Error.
  std::vector<Payload> borrow(std::span<const std::byte> note);

 private:
  std::optional<ForeignHeap> heap_;
  std::shared_ptr<Ledger> ledger_;
  Index blocks_trimmed_ = 0;
};

}  // namespace congru
