#include "scheduler/host_registry.h"

#include <fmt/format.h>
#include <sysexits.h>

#include <algorithm>

#include "base/wording.h"

namespace congru {
namespace {

std::string instructions_of(const Host& host) {
  return host.instruction_set + (host.cpu_bfloat16.empty() ? "" : " and " + host.cpu_bfloat16);
}

}  // namespace

HostRegistry::Event HostRegistry::receive(TaskId agent, const Message& message) {
  if (const auto* join = std::get_if<Join>(&message)) return on(agent, *join);
  const auto found = agents_.find(agent);
  if (found == agents_.end()) return {};
  if (const auto* offer = std::get_if<Offer>(&message)) return on(agent, *offer);
  if (const auto* signalled = std::get_if<Signalled>(&message); signalled != nullptr && signal_ == 0)
    signal_ = static_cast<int>(signalled->signal);
  const auto* lost = std::get_if<Lost>(&message);
  if (lost == nullptr && !std::holds_alternative<Leave>(message)) return {};
  network_.disconnect({agent});
  const Entry entry = agents_.extract(found).mapped();
  has_lost_a_host_ |= entry.host.has_value();
  return {entry.host ? Event::kLeft : Event::kNone, entry.name,
          lost != nullptr ? lost->how : "its agent left"};
}

HostRegistry::Event HostRegistry::on(TaskId agent, const Join& join) {
  if (join.version != terms_.version) {
    return refuse(agent, join.host,
                  fmt::format("it has Congru {}, and the scheduler has {}; install one version on every host",
                              join.version, terms_.version));
  }
  if (std::ssize(agents_) >= kMostHosts)
    return refuse(agent, join.host,
                  fmt::format("too many hosts: a job may have at most {} hosts", kMostHosts));
  if (reached_at_.empty()) reached_at_ = join.scheduler_address;
  launched_ = std::max(launched_, join.agents);
  if (knows(join.host)) {
    if (join.agents > 1) ++duplicates_;
    // The earlier agent may be dead without our knowing yet, so this one should try again.
    const Dismiss by_hand{EX_TEMPFAIL,
                          fmt::format("host {} has an agent already; choose another --name", join.host)};
    network_.send(agent, join.agents == 1 ? by_hand : Dismiss{});
    return {};
  }
  agents_[agent] = {join.host};
  Welcome welcome = terms_.welcome;
  if (const Host* described = description_of(join.host); described != nullptr && !described->address.empty())
    welcome.link_settings.addresses = {described->address};
  network_.send(agent, std::move(welcome));
  return {};
}

HostRegistry::Event HostRegistry::on(TaskId agent, const Offer& offer) {
  const std::string name = agents_.at(agent).name;
  if (!offer.problem.empty()) return refuse(agent, name, offer.problem);
  const Host* expected = description_of(name);
  const Host described = expected != nullptr ? *expected : Host{.name = name, .only_named = true};
  Event event{Event::kArrived, name};
  if (const auto lacks = shortfalls(described, offer.found); !lacks.empty())
    event.remark = fmt::format("host {} is not as described: it has {}", name, listed(lacks));
  if (expected == nullptr && !terms_.expected.empty() && !awaited().empty())
    event.remark = fmt::format(
        "the job names no host {}, so it joins as an extra host; if it should be one of the job's hosts, "
        "correct the --name of its `congru join`",
        name);
  for (const auto& [id, other] : agents_) {
    if (event.remark.empty() && other.host && instructions_of(*other.host) != instructions_of(offer.found)) {
      event.remark = fmt::format(
          "host {} has {} and host {} has {}, which round differently, so the results will differ slightly "
          "depending on which host runs each task",
          name, instructions_of(offer.found), other.name, instructions_of(*other.host));
    }
  }
  agents_.at(agent).host = as_found(described, offer.found);
  meeting_points_[name] = offer.meeting_point;
  return event;
}

HostRegistry::Event HostRegistry::refuse(TaskId agent, const std::string& host, const std::string& reason) {
  Event event{Event::kRefused, host, fmt::format("host {} cannot take part: {}", host, reason)};
  network_.send(agent, Dismiss{1, event.remark});
  agents_.erase(agent);
  return event;
}

void HostRegistry::dismiss_all(const Dismiss& dismiss) {
  for (const auto& entry : agents_) network_.send(entry.first, dismiss);
}

const Host* HostRegistry::description_of(const std::string& name) const {
  const auto found = std::ranges::find(terms_.expected, name, &Host::name);
  return found == terms_.expected.end() ? nullptr : &*found;
}

bool HostRegistry::knows(const std::string& host) const {
  return std::ranges::any_of(agents_, [&](const auto& entry) { return entry.second.name == host; });
}

std::optional<TaskId> HostRegistry::agent_of(const std::string& host) const {
  for (const auto& [agent, entry] : agents_) {
    if (entry.host && entry.name == host) return agent;
  }
  return std::nullopt;
}

MeetingPoint HostRegistry::meeting_point_on(const std::string& host) const {
  const auto found = meeting_points_.find(host);
  return found == meeting_points_.end() ? MeetingPoint{} : found->second;
}

std::vector<Host> HostRegistry::hosts() const {
  std::map<std::string, Host> by_name;
  for (const auto& [agent, entry] : agents_) {
    if (entry.host) by_name[entry.name] = *entry.host;
  }
  std::vector<Host> ordered;
  for (const Host& expected : terms_.expected) {
    if (auto found = by_name.extract(expected.name)) ordered.push_back(std::move(found.mapped()));
  }
  for (auto& entry : by_name) ordered.push_back(std::move(entry.second));
  return ordered;
}

std::string HostRegistry::awaited() const {
  if (terms_.expected.empty()) {
    const Index present = std::ssize(hosts());
    const Index missing = std::max<Index>(launched_ - duplicates_, 1) - present;
    return missing <= 0 ? "" : counted(missing, present == 0 ? "agent" : "more agent");
  }
  std::vector<std::string> missing;
  for (const Host& host : terms_.expected) {
    if (!agent_of(host.name)) missing.push_back(host.name);
  }
  if (missing.empty()) return "";
  return (missing.size() == 1 ? "the agent of host " : "the agents of hosts ") + listed(missing);
}

}  // namespace congru
