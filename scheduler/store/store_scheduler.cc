#include "scheduler/store/store_scheduler.h"

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/placement/memory.h"
#include "scheduler/placement/shards.h"

namespace congru {
namespace {

std::string rank_name(Index rank) { return fmt::format("rank {}", rank); }

std::string words_for(const Call& call) {
  return call.kind == Call::kLoad ? fmt::format("load(\"{}\")", call.path) : "barrier()";
}

// The hosts were chosen before the parameters were known.
std::optional<std::string> lack_of_memory(const Start& start, const Layout& layout, const Plan& plan) {
  const MemoryModel memory(start.job, layout, start.shard_of_piece);
  std::vector<Index> bytes(plan.hosts.size());
  for (const PlacedTask& task : plan.tasks)
    bytes[task.host] += task.id.role == RoleKind::kServer ? memory.server(task.id.rank) : 0;
  for (std::size_t host = 0; host < bytes.size(); ++host) {
    const std::optional<Index> has = plan.hosts[host].memory_bytes;
    if (has && bytes[host] > *has) {
      return fmt::format(
          "the parameters need {} on host {}, which has {}; add servers on other hosts, or declare less",
          in_units(bytes[host]), plan.hosts[host].name, in_units(*has));
    }
  }
  return std::nullopt;
}

}  // namespace

StoreScheduler::StoreScheduler(const Job& job, Plan plan, Outbox& outbox)
    : plan_(std::move(plan)), outbox_(outbox), start_{job} {}

void StoreScheduler::set_servers(std::vector<Contact> servers) {
  start_.servers = std::move(servers);
  advance();
}

void StoreScheduler::receive(TaskId from, Message message) {
  if (from.role == RoleKind::kServer && steps_) {
    std::visit(Overloaded{[&](Ready& /*ready*/) { --servers_awaited_; },
                          [&](Probe& /*probe*/) { --servers_awaited_; },
                          [&](Summed& summed) { steps_->record(from, std::move(summed)); },
                          [&](Saved& saved) {
                            if (!save_ || !save_->record(from.rank, saved)) return;
                            save_.reset();
                            reply(saver_);
                          },
                          [](auto& /*other*/) {}},
               message);
  } else if (from.role == RoleKind::kWorker && from.rank < workers()) {
    std::visit(Overloaded{[&](Declare& declare) { declarations_[from.rank] = std::move(declare); },
                          [&](Stepped& stepped) { steps_.value().record(from.rank, stepped); },
                          [&](Call& call) {
                            if (steps_ && call.kind != Call::kSave) steps_->rest(from.rank);
                            calls_[from.rank] = std::move(call);
                          },
                          [](auto& /*other*/) {}},
               message);
  }
  advance();
}

void StoreScheduler::on_exit(Index rank) {
  if (steps_ && !is_finished(rank))
    throw Error(
        "{} exited while its Store was open, so its last pushes may be lost; let the Store go out of scope "
        "first",
        worker_id(rank).name());
  let_go(rank);
}

void StoreScheduler::let_go(Index rank) {
  if (steps_) steps_->rest(rank);
  calls_.erase(rank);
  declarations_.erase(rank);
  finished_.insert(rank);
  advance();
}

void StoreScheduler::advance() {
  if (!steps_) serve();
  if (phase_ == Phase::kDeclaring) compare_declarations();
  if (phase_ == Phase::kRefused) {
    for (const auto& entry : std::exchange(declarations_, {})) reply(entry.first, refusal_);
  }
  if (phase_ == Phase::kStarting && servers_awaited_ == 0) {
    start_.role = RoleKind::kWorker;
    for (Index rank = 0; rank < workers(); ++rank) outbox_.send(worker_id(rank), start_);
    phase_ = Phase::kServing;
  }
  if (phase_ == Phase::kMeeting && servers_awaited_ == 0) {
    phase_ = Phase::kServing;
    reply_to_all();
  }
  if (phase_ != Phase::kServing) return;
  if (!save_) steps_->decide();
  serve();
}

void StoreScheduler::compare_declarations() {
  const auto refuse = [&](std::string reason) {
    refusal_ = std::move(reason);
    phase_ = Phase::kRefused;
  };
  if (!finished_.empty())
    return refuse(
        fmt::format("{} has ended without declaring anything; every rank must declare the same parameters",
                    rank_name(*finished_.begin())));
  if (std::ssize(declarations_) < workers() || start_.servers.empty()) return;
  const Declare& first = declarations_.at(0);
  const Description description = describe_all(first);
  for (const auto& [rank, declare] : declarations_) {
    if (const auto differs = difference(description, rank_name(0), describe_all(declare), rank_name(rank)))
      return refuse(*differs + "; every rank must declare the same");
  }
  start_.model_info = first.model_info;
  start_.job.train = first.train;
  start_.job.train.batch = start_.job.train.slices = workers();
  const Layout layout(start_.model_info);
  start_.shard_of_piece = assign_pieces(layout, start_.job.cluster.servers);
  if (const auto lack = lack_of_memory(start_, layout, plan_)) return refuse(*lack);
  stored_ = describe_stored(first);
  start_servers({{.rate = first.train.rate}});
  phase_ = Phase::kStarting;
}

void StoreScheduler::start_servers(const SavedStore& from) {
  start_.steps_done = from.progress.steps;
  start_.checkpoint_files = from.files;
  start_.role = RoleKind::kServer;
  steps_.emplace(start_, from.progress, outbox_);
  servers_awaited_ = start_.job.cluster.servers;
  for (const PlacedTask& task : std::span(plan_.tasks).subspan(workers())) {
    start_.threads = task.threads.value_or(1);
    outbox_.send(task.id, start_);
  }
}

void StoreScheduler::serve() {
  Index meeting = 0;
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto [rank, call] = *next++;
    if (steps_ && !steps_->is_decided(rank)) continue;
    if (call.kind == Call::kFinish) {
      finished_.insert(rank);
      reply(rank);
    } else if (call.kind != Call::kSave) {
      ++meeting;
    } else if (!save_) {
      begin_save(rank);
    }
  }
  if (phase_ == Phase::kServing && meeting > 0 && meeting + std::ssize(finished_) == workers()) meet();
}

void StoreScheduler::begin_save(Index rank) {
  try {
    if (std::filesystem::is_regular_file(calls_.at(rank).path)) throw Error("it is a file; name a folder");
    save_.emplace(calls_.at(rank).path, stored_, steps_.value(), start_.job.cluster.servers, outbox_);
    saver_ = rank;
  } catch (const std::runtime_error& error) {
    reply(rank, fmt::format("cannot save to {}: {}", calls_.at(rank).path, error.what()));
  }
}

void StoreScheduler::meet() {
  const auto& [first_rank, first] = *calls_.begin();
  for (const auto& [rank, call] : calls_) {
    if (words_for(call) == words_for(first)) continue;
    return reply_to_all(
        fmt::format("{} called {} while {} called {}; all ranks must make these calls in the same order",
                    rank_name(first_rank), words_for(first), rank_name(rank), words_for(call)));
  }
  if (first.kind == Call::kBarrier) {
    // With staleness, a rank's next pull could otherwise overtake the order to apply another's last step.
    for (const Contact& server : start_.servers) outbox_.send(server.peer.task, Probe{});
    servers_awaited_ = std::ssize(start_.servers);
    phase_ = Phase::kMeeting;
    return;
  }
  if (!finished_.empty())
    return reply_to_all(fmt::format("{} has ended without calling {}; every rank must call it",
                                    rank_name(*finished_.begin()), words_for(first)));
  try {
    start_servers(find_saved_store(first.path, stored_));
    phase_ = Phase::kMeeting;
  } catch (const std::exception& error) {
    reply_to_all(error.what());
  }
}

void StoreScheduler::reply(Index rank, const std::string& refusal) {
  outbox_.send(worker_id(rank), Reply{steps_ ? steps_->steps_done(rank) : 0, refusal});
  calls_.erase(rank);
}

void StoreScheduler::reply_to_all(const std::string& refusal) {
  for (const auto& entry : std::exchange(calls_, {})) {
    steps_->wake(entry.first);
    reply(entry.first, refusal);
  }
}

std::string StoreScheduler::awaited() const {
  // The links watch over the servers' work.
  if (save_ || servers_awaited_ > 0) return "";
  std::vector<std::string> others;
  bool some_wait = false;
  for (Index rank = 0; rank < workers(); ++rank) {
    const bool waits =
        steps_ ? calls_.contains(rank) || !steps_->is_decided(rank) : declarations_.contains(rank);
    some_wait |= waits;
    if (!waits && !is_finished(rank)) others.push_back(worker_id(rank).name());
  }
  if (!some_wait || others.empty()) return "";
  return listed(others) + (steps_ ? " to end a step, or to reach a barrier" : " to use its Store");
}

}  // namespace congru
