// The stand-in for NCCL, with communicators that do not block.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "tests/emulator/exchange.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/numbers.h"

namespace congru::emulator {
namespace {

constexpr std::int64_t kNoRoot = -1;

// What all ranks must agree on.
struct Signature {
  std::int64_t count = 0;
  std::int64_t root = kNoRoot;  // An all-reduce has none.

  bool operator==(const Signature&) const = default;
  std::string text() const {
    return root == kNoRoot ? fmt::format("an all-reduce of {} floats", count)
                           : fmt::format("a broadcast of {} floats from rank {}", count, root);
  }
};

struct Operation {
  Signature signature;
  const void* from;
  void* to;
  std::shared_ptr<Stream> stream;

  std::size_t size() const { return signature.count * sizeof(float); }
};

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(const std::string& id, int rank, int ranks)
      : gpu_(machine().current_gpu()),
        rank_(rank),
        ranks_(ranks),
        exchange_(id, rank, {::getpid(), ranks, place()}) {}

  void add(Operation operation) {
    require(operation.stream->gpu == gpu_, "the communicator is of GPU {}, but the stream of GPU {}", gpu_,
            operation.stream->gpu);
    require(!operation.stream->capture, "a collective in a graph can deadlock");
    require(state_ != ncclInProgress, "the communicator's last call is still in progress");
    require(operation.signature.root < ranks_, "there is no rank {}", operation.signature.root);
    if (operation.signature.count > 0) unissued_.push_back(std::move(operation));
  }

  // The operations reach their streams only when the program has polled for that.
  ncclResult_t submit() {
    if (state_ == ncclSuccess) state_ = ncclInProgress;
    polled_ = false;
    return state_;
  }

  ncclResult_t poll() {
    if (state_ == ncclSuccess && !peers_live()) state_ = ncclRemoteError;
    if (state_ != ncclInProgress || !std::exchange(polled_, true)) return state_;
    if (members_.empty()) return state_ = connect();
    if (machine().strikes(Fault::kFailedCollective, gpu_)) return state_ = ncclSystemError;
    ++machine().gpus[gpu_].counts.collectives;
    for (const Operation& operation : std::exchange(unissued_, {})) issue(operation);
    return state_ = ncclSuccess;
  }

  void abort() { aborted_ = true; }

 private:
  std::uint64_t place() const {
    const char* const host = std::getenv("NCCL_HOSTID");
    return hash_of(std::as_bytes(std::span(std::string_view(host != nullptr ? host : ""))),
                   machine().gpus[gpu_].physical);
  }

  ncclResult_t connect() {
    members_ = exchange_.members().value_or(members_);
    if (members_.empty()) return ncclInProgress;
    std::set<std::uint64_t> places;
    for (const Exchange::Member& member : members_) {
      require(member.ranks == ranks_, "the ranks disagree on how many they are");
      places.insert(member.place);
    }
    return places.size() == members_.size() ? ncclSuccess : ncclInvalidUsage;
  }

  // A process that has died, even one that nobody has reaped, has no program any more.
  bool peers_live() const {
    return std::ranges::all_of(members_, [](const Exchange::Member& member) {
      std::error_code error;
      return member.process == ::getpid() ||
             std::filesystem::exists(fmt::format("/proc/{}/exe", member.process), error);
    });
  }

  void issue(const Operation& operation) {
    const auto self = shared_from_this();
    machine().enqueue(*operation.stream,
                      {.name = operation.signature.root == kNoRoot ? "ncclAllReduce" : "ncclBroadcast",
                       .run = [=] { self->hand_in(operation); },
                       .finish = [=] { return self->take_result(operation); }},
                      nullptr);
  }

  // Until the collective is done, its result is NaN.
  void hand_in(const Operation& operation) {
    hung_ = hung_ || machine().strikes(Fault::kHungCollective, gpu_);
    if (hung_ || aborted_) return;
    const auto signature = std::as_bytes(std::span(&operation.signature, 1));
    std::vector<std::byte> message(signature.begin(), signature.end());
    const std::int64_t root = operation.signature.root;
    if (root == kNoRoot || root == rank_)
      std::ranges::copy(machine().contents(operation.from, operation.size(), "sendbuff"),
                        std::back_inserter(message));
    exchange_.post(message);
    if (root != rank_)
      std::ranges::fill(machine().contents(operation.to, operation.size(), "recvbuff"), std::byte{0xFF});
  }

  bool take_result(const Operation& operation) {
    if (aborted_) return true;
    if (hung_ || !exchange_.round_is_complete()) return false;
    for (int rank = 0; rank < ranks_; ++rank) {
      Signature theirs;
      exchange_.read(rank, 0, std::as_writable_bytes(std::span(&theirs, 1)));
      require(theirs == operation.signature, "the ranks disagree: rank {} has {}, and rank {} has {}", rank_,
              operation.signature.text(), rank, theirs.text());
    }
    const std::span<std::byte> result = machine().contents(operation.to, operation.size(), "recvbuff");
    if (operation.signature.root == kNoRoot) {
      encode(ring_sum(operation.signature.count), Format::kFloat, result);
    } else {
      exchange_.read(static_cast<int>(operation.signature.root), sizeof(Signature), result);
    }
    return true;
  }

  // As in a ring, the sum of each part of the values starts at another rank.
  std::vector<float> ring_sum(std::int64_t count) const {
    std::vector<std::vector<float>> terms(ranks_, std::vector<float>(count));
    for (int rank = 0; rank < ranks_; ++rank)
      exchange_.read(rank, sizeof(Signature), std::as_writable_bytes(std::span(terms[rank])));
    std::vector<float> sum(count);
    for (int part = 0; part < ranks_; ++part) {
      for (int turn = 1; turn <= ranks_; ++turn) {
        const std::vector<float>& term = terms[(part + turn) % ranks_];
        for (std::int64_t at = count * part / ranks_; at < count * (part + 1) / ranks_; ++at)
          sum[at] += term[at];
      }
    }
    if (machine().strikes(Fault::kWrongSum, gpu_)) sum.back() += 1;
    return sum;
  }

  int gpu_;
  int rank_;
  int ranks_;
  Exchange exchange_;
  std::vector<Exchange::Member> members_;  // Empty until all have joined.
  std::vector<Operation> unissued_;
  ncclResult_t state_ = ncclInProgress;
  bool polled_ = false;
  bool hung_ = false;
  bool aborted_ = false;
};

Handles<ncclComm_t, Communicator>& communicators() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const handles = new Handles<ncclComm_t, Communicator>("communicator");
  return *handles;
}

struct Group {
  int depth = 0;
  std::set<ncclComm_t> used;
};

Group& group_of_this_thread() {
  thread_local Group group;
  return group;
}

ncclResult_t add_operation(ncclComm_t handle, Signature signature, const void* from, void* to,
                           ncclDataType_t type, cudaStream_t stream) {
  require(type == ncclFloat, "only floats are emulated");
  Communicator& communicator = *communicators().at(handle);
  communicator.add({signature, from, to, machine().stream(stream)});
  Group& group = group_of_this_thread();
  if (group.depth == 0) return communicator.submit();
  group.used.insert(handle);
  return ncclSuccess;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  const Call call;
  *version = machine().settings.nccl;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclInvalidUsage) return "invalid usage";
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "unhandled system error (injected)";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Call call;
  *id = {};
  Exchange::create().copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Call call;
  machine().forbid_during_capture();
  const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
  if (config == nullptr || config->magic != blank.magic)
    misuse("the config is not from NCCL_CONFIG_INITIALIZER");
  require(config->blocking == 0 && group_of_this_thread().depth == 0,
          "communicators that block, or that start in a group, are not emulated");
  *communicator = communicators().add(std::make_shared<Communicator>(id.internal, rank, ranks));
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const Call call;
  *state = communicators().at(communicator)->poll();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Call call;
  communicators().at(communicator)->abort();
  communicators().remove(communicator);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_of_this_thread().depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Call call;
  Group& group = group_of_this_thread();
  require(group.depth > 0, "no group is open");
  ncclResult_t result = ncclSuccess;
  if (--group.depth > 0) return result;
  for (ncclComm_t used : std::exchange(group.used, {})) result = communicators().at(used)->submit();
  return result;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  require(operation == ncclSum, "only sums are emulated");
  return add_operation(communicator, {static_cast<std::int64_t>(count)}, from, to, type, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  const Call call;
  require(root >= 0, "there is no rank {}", root);
  return add_operation(communicator, {static_cast<std::int64_t>(count), root}, from, to, type, stream);
}

}  // extern "C"
}  // namespace congru::emulator
