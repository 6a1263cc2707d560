#include "comm/net/links.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"

namespace congru {
namespace {

constexpr double kDoomSeconds = 0.4;
// Of a server's end, the scheduler must hear before its workers complain, or they would take the blame.
constexpr double kDoomSecondsBetweenTasks = 1.5;
constexpr double kPatienceBetweenTasks = 1.5;

}  // namespace

void Links::send(TaskId to, Message message) {
  const auto found = links_.find(to);
  if (found == links_.end() || !found->second.open || !found->second.doom.empty()) return;
  Link& link = found->second;
  link.since_sent = 0;
  if (!transport_.transmit(
          {run_, self_, {to, link.incarnation}, link.sent++, generation_, progress_, std::move(message)}))
    doom(to, link.received > 0 ? "its connection was closed" : std::string(kRejected));
}

bool Links::knows(Peer peer) const {
  const auto found = links_.find(peer.task);
  return found != links_.end() && found->second.incarnation >= peer.incarnation;
}

void Links::connect(const Contact& contact) {
  if (!knows(contact.peer)) links_[contact.peer.task] = {contact.peer.incarnation};
}

void Links::disconnect(Peer peer) {
  std::erase_if(inbox_, [&](const Envelope& envelope) { return envelope.from == peer; });
  if (knows({peer.task, peer.incarnation + 1})) return;
  links_[peer.task] = {.incarnation = peer.incarnation, .open = false};
  transport_.hang_up(peer.task);
}

Links::Link* Links::link_for(const Envelope& envelope) {
  if (run_ == 0) run_ = envelope.run;
  const bool joining = envelope.run == 0 && envelope.from.task.role == RoleKind::kAgent;
  if ((envelope.run != run_ && !joining) || envelope.to != self_) return nullptr;
  const auto [found, fresh] = links_.try_emplace(envelope.from.task, Link{envelope.from.incarnation});
  Link& link = found->second;
  if (link.incarnation < envelope.from.incarnation) {
    if (link.open) lose(envelope.from.task, link, "it was started again");
    link = {envelope.from.incarnation};
  }
  return link.open && link.incarnation == envelope.from.incarnation ? &link : nullptr;
}

bool Links::arrive(Envelope envelope) {
  Link* link = link_for(envelope);
  if (link == nullptr) return false;
  if (envelope.sequence < link->received) return true;
  if (envelope.sequence > link->received) {
    lose(envelope.from.task, *link, "some of its messages never arrived");
    return false;
  }
  ++link->received;
  link->since_received = 0;
  if (std::exchange(link->progress, envelope.progress) != envelope.progress) link->since_progress = 0;
  if (!std::holds_alternative<Heartbeat>(envelope.message)) inbox_.push_back(std::move(envelope));
  return true;
}

void Links::doom(TaskId peer, std::string how) {
  const auto found = links_.find(peer);
  if (found != links_.end() && found->second.doom.empty()) found->second.doom = std::move(how);
}

std::optional<std::string> Links::fault_of(TaskId peer, const Link& link) const {
  const bool with_scheduler = self_.task == kScheduler || peer == kScheduler;
  if (link.since_doomed > (with_scheduler ? kDoomSeconds : kDoomSecondsBetweenTasks)) return link.doom;
  const double patience = deadlines_.silence_seconds * (with_scheduler ? 1 : kPatienceBetweenTasks);
  if (link.since_received > patience)
    return fmt::format("it was silent for {} (cluster.timeout_seconds)", in_seconds(patience));
  if (self_.task == kScheduler && link.since_progress > deadlines_.stall_seconds + link.since_received)
    return fmt::format("it made no progress for {} (cluster.stall_seconds)",
                       in_seconds(deadlines_.stall_seconds));
  return std::nullopt;
}

void Links::pass_time(double seconds) {
  seconds = std::min(seconds, kLongestTick);
  for (auto& [peer, link] : links_) {
    if (!link.open) continue;
    for (double* since : {&link.since_sent, &link.since_received, &link.since_progress}) *since += seconds;
    if (!link.doom.empty()) link.since_doomed += seconds;
    // A heartbeat also finds a closed connection, which is how a killed agent or scheduler is noticed.
    const bool of_agent = self_.task.role == RoleKind::kAgent || peer.role == RoleKind::kAgent;
    if (std::optional<std::string> fault = fault_of(peer, link)) {
      lose(peer, link, std::move(*fault));
    } else if (link.since_sent >= (of_agent ? 0.2 : deadlines_.silence_seconds / 10)) {
      send(peer, Heartbeat{});
    }
  }
}

void Links::lose(TaskId peer, Link& link, std::string how) {
  link.open = false;
  transport_.hang_up(peer);
  inbox_.push_back({.from = {peer, link.incarnation}, .message = Lost{link.incarnation, std::move(how)}});
}

std::optional<Incoming> Links::next() {
  progressed();
  while (!inbox_.empty()) {
    Envelope envelope = std::move(inbox_.front());
    inbox_.pop_front();
    if (envelope.generation >= generation_ || !is_of_one_generation(envelope.message))
      return Incoming{envelope.from.task, std::move(envelope.message)};
  }
  return std::nullopt;
}

}  // namespace congru
