#include "comm/net/loans.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <numeric>

#include "base/error.h"

namespace congru {

struct Ledger {
  std::atomic<int> borrower;  // Its process, once it has accepted.
  std::array<std::atomic<bool>, 4000> is_out;
};

namespace {

// The places of the payloads follow.
struct Note {
  SharedHeap::Name heap;
  Range ledger;
  Index blocks_trimmed = 0;
  std::size_t slot = 0;
};

template <class Plain>
void append(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Plain>
Plain take(std::span<const std::byte>& bytes) {
  Plain value;
  if (bytes.size() < sizeof value) throw Error("a note of a loan ends early");
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

// It returns the loan when the message's last payload goes.
struct Borrowed {
  Borrowed(std::shared_ptr<Ledger> of_link, std::size_t own_slot)
      : ledger(std::move(of_link)), slot(own_slot) {}
  Borrowed(const Borrowed&) = delete;
  ~Borrowed() { ledger->is_out[slot].store(false, std::memory_order_release); }

  std::shared_ptr<Ledger> ledger;
  std::size_t slot;
  std::vector<std::shared_ptr<std::byte>> blocks;
};

}  // namespace

Lender::Lender(std::shared_ptr<SharedHeap> heap)
    : heap_(std::move(heap)),
      ledger_memory_(heap_->allocate(divide_up(sizeof(Ledger), kFloatBytes))),
      ledger_(new (ledger_memory_.get()) Ledger{}),
      free_slots_(ledger_->is_out.size()) {
  std::iota(free_slots_.begin(), free_slots_.end(), 0);
}

std::string Lender::lend(std::vector<Payload>& payloads) {
  if (payloads.empty() || free_slots_.empty()) return "";
  std::string note;
  append(note, Note{heap_->name(), heap_->find(std::as_bytes(std::span(ledger_, 1))).value().block,
                    heap_->trim(), free_slots_.back()});
  if (ledger_->borrower == 0) return note;
  for (const Payload& payload : payloads) {
    const std::optional<SharedHeap::Place> place = heap_->find(payload.bytes);
    if (!place) return "";
    append(note, *place);
  }
  ledger_->is_out[free_slots_.back()] = true;
  loans_.push_back({free_slots_.back(), std::exchange(payloads, {})});
  free_slots_.pop_back();
  return note;
}

void Lender::reclaim() {
  std::erase_if(loans_, [&](const Loan& loan) {
    if (ledger_->is_out[loan.slot].load(std::memory_order_acquire)) return false;
    free_slots_.push_back(loan.slot);
    return true;
  });
}

// Even without loans, a peer that lives may yet write to the ledger, which must not be given to another.
bool Lender::is_settled() {
  reclaim();
  return ledger_->borrower != 0 && ::kill(ledger_->borrower, 0) != 0 && errno == ESRCH;
}

std::vector<Payload> Borrower::borrow(std::span<const std::byte> note) {
  const auto head = take<Note>(note);
  if (!heap_ && heap_.emplace(head.heap).is_open() && head.ledger.count >= Index{sizeof(Ledger)}) {
    const std::shared_ptr<std::byte> memory = heap_->map(head.ledger, true);
    ledger_ = {memory, reinterpret_cast<Ledger*>(memory.get())};
    ledger_->borrower = ::getpid();
  }
  if (note.empty()) return {};
  if (!ledger_ || head.slot >= ledger_->is_out.size()) throw Error("a loan was not accepted");
  if (std::exchange(blocks_trimmed_, head.blocks_trimmed) != head.blocks_trimmed) heap_->forget_blocks();
  const auto owner = std::make_shared<Borrowed>(ledger_, head.slot);
  std::vector<Payload> payloads;
  while (!note.empty()) {
    const auto [block, bytes] = take<SharedHeap::Place>(note);
    if (bytes.first < 0 || bytes.count < 0 || bytes.first > block.count - bytes.count)
      throw Error("a payload is outside its block");
    payloads.push_back(
        {owner, std::span(owner->blocks.emplace_back(heap_->map(block)).get() + bytes.first, bytes.count)});
  }
  return payloads;
}

}  // namespace congru
