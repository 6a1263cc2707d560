#include "tests/cluster/simulation.h"

#include <algorithm>

#include "base/error.h"

namespace congru::test {
namespace {

constexpr double kTickSeconds = 0.01;
constexpr double kLongestRunSeconds = 600;
constexpr double kRelaunchSeconds = 3;

}  // namespace

std::vector<double> EventLog::figures() const {
  std::vector<double> all;
  for (const auto& entry : by_step) all.insert(all.end(), entry.second.begin(), entry.second.end());
  return all;
}

// One process. For an agent, it is the machine too.
class Simulation::Node final : public Transport, public Machine {
 public:
  Node(Simulation& world, RunId its_run, Peer its_peer, std::string its_host)
      : run(its_run),
        peer(its_peer),
        host(std::move(its_host)),
        links(peer.task.role == RoleKind::kAgent ? 0 : run, peer, *this),
        world_(world) {
    links.set_deadlines({world.run_.job.cluster.timeout_seconds, world.run_.job.cluster.stall_seconds});
    if (peer.task != kScheduler) links.connect({{kScheduler}});
  }

  bool transmit(const Envelope& envelope) override { return world_.transmit(*this, envelope); }
  void hang_up(TaskId /*peer*/) override {}

  Offer inspect(const Welcome& /*welcome*/) override {
    return {std::ranges::find(world_.sites_, host, [](const Site& site) { return site.host.name; })->host};
  }
  void start(const Spawn& spawn) override {
    const Peer child = spawn.peer;
    Node& node = world_.add_node(run, child, host);
    node.parent = this;
    if (spawn.rank) return void(node.rank.emplace(spawn, node.links, world_.rank_main_));
    node.task.emplace(child.task, node.links);
    node.links.send(kScheduler, Hello{});
  }
  void kill(TaskId child) override {
    for (Node& node : world_.nodes_) {
      if (node.parent == this && node.peer.task == child) node.dead = true;
    }
  }
  void signal(TaskId child, int /*number*/) override {
    for (Node& node : world_.nodes_) {
      if (node.parent == this && node.peer.task == child && !world_.ranks_handle_signals_)
        node.die("it was killed by the signal");
    }
  }
  std::vector<Exited> reap() override { return std::exchange(exited, {}); }

  void die(const std::string& how, Exited::Status status = Exited::kKilled) {
    if (!std::exchange(dead, true) && parent != nullptr) parent->exited.push_back({peer, how, status});
  }

  void run_rank(Index messages) {
    if (!rank->started()) rank->resume({});
    for (; !rank->exit() && messages > 0; --messages) {
      if (std::optional<Incoming> incoming = links.next()) rank->resume(std::move(incoming));
    }
    if (const std::optional<Exited>& exit = rank->exit()) die(exit->how, exit->status);
  }

  void take_turn(Index messages) {
    if (rank) return run_rank(messages);
    Role& role = task ? static_cast<Role&>(*task) : *agent;
    try {
      for (std::optional<Incoming> incoming; messages-- > 0 && (incoming = links.next());)
        role.receive(incoming->from, std::move(incoming->message));
      role.work();
      // A save takes some turns, so that steps and faults come between its parts.
      for (Index parts = world_.below(4); parts > 0 && role.has_background_work(); --parts) role.work();
    } catch (const Error& error) {
      links.send(kScheduler, Failed{error.what()});
      frozen_until = kLongestRunSeconds;
    }
    if (task ? task->end().has_value() : agent->end().has_value()) die("it exited");
  }

  RunId run;
  Peer peer;
  std::string host;
  Links links;
  std::optional<Task> task;
  std::optional<SimulatedRank> rank;
  std::optional<Agent> agent;
  Node* parent = nullptr;
  std::vector<Exited> exited;
  std::list<std::pair<Node*, std::deque<Packet>>> inbound;  // By sender, which is null once that is dead.
  double frozen_until = 0;
  bool dead = false;

 private:
  Simulation& world_;
};

Simulation::Simulation(RunSpec run, Observer& observer, unsigned seed, SimulatedRank::Main rank_main)
    : run_(std::move(run)), observer_(observer), rank_main_(std::move(rank_main)), random_(seed) {
  for (const Host& host : run_.plan.hosts) add_host(host);
  restart_scheduler();
}

Simulation::~Simulation() = default;

void Simulation::add_host(const Host& host) { sites_.push_back({host}); }

Simulation::Node& Simulation::add_node(RunId run, Peer peer, const std::string& host) {
  return nodes_.emplace_back(*this, run, peer, host);
}

Simulation::Node* Simulation::find(RunId run, const std::function<bool(const Node&)>& wanted) {
  const auto found = std::ranges::find_if(
      nodes_, [&](const Node& node) { return !node.dead && node.run == run && wanted(node); });
  return found == nodes_.end() ? nullptr : &*found;
}

void Simulation::end_scheduler() {
  training_.reset();
  program_.reset();
  coordinator_.reset();
}

void Simulation::restart_scheduler() {
  end_scheduler();
  if (head_ != nullptr) head_->dead = true;
  if (!rank_main_)
    run_.resumed = run_.checkpoints.newest_to_resume([](const std::string& /*warning*/) {},
                                                     check_before_load(run_.job.cluster));
  head_ = &add_node(++run_id_, {kScheduler}, sites_.front().host.name);
  const ClusterSpec& cluster = run_.job.cluster;
  const Welcome welcome{.run = run_id_, .link_settings = {{cluster.timeout_seconds, cluster.stall_seconds}}};
  registry_.emplace(HostRegistry::Terms{welcome, "", run_.plan.hosts}, head_->links);
  // The job needs all its hosts to start.
  for (Site& site : sites_) site = {site.host};
}

void Simulation::kill(TaskId task) {
  if (Node* node = find(run_id_, [&](const Node& one) { return one.peer.task == task; }))
    node->die("it was killed");
}

void Simulation::freeze(TaskId task, double seconds) {
  if (Node* node = find(run_id_, [&](const Node& one) { return one.peer.task == task; }))
    node->frozen_until = now_ + seconds;
}

void Simulation::kill_host(const std::string& host, double seconds) {
  for (Node& node : nodes_) node.dead |= node.host == host && node.agent;
  for (Site& site : sites_) {
    if (site.host.name == host && coordinator_) site.down_until = now_ + seconds;
  }
}

void Simulation::partition(const std::string& host, const std::string& other, double seconds) {
  cuts_.push_back({host, other, now_ + seconds});
}

bool Simulation::is_cut(const Node& one, const Node& other) const {
  return one.host != other.host && std::ranges::any_of(cuts_, [&](const Cut& cut) {
           const auto covers = [&](const Node& first, const Node& second) {
             return first.host == cut.host && (cut.other.empty() || second.host == cut.other);
           };
           return now_ < cut.until && (covers(one, other) || covers(other, one));
         });
}

bool Simulation::transmit(Node& from, const Envelope& envelope) {
  // A new scheduler has the port of the old one, so what is left of the old run reaches it.
  Node* to = find(envelope.to.task == kScheduler ? run_id_ : from.run,
                  [&](const Node& node) { return node.peer == envelope.to; });
  // A closed connection may show at once, or never.
  if (to == nullptr) return (envelope.to.task.rank + envelope.to.incarnation + from.run) % 2 == 0;
  if (!tap(envelope)) return true;
  auto link = std::ranges::find(to->inbound, &from, [](const auto& entry) { return entry.first; });
  if (link == to->inbound.end()) link = to->inbound.emplace(link, &from, std::deque<Packet>{});
  const Index ticks = below(20) == 0 ? below(25) : below(3);
  link->second.push_back({encode(envelope), now_ + kTickSeconds * static_cast<double>(ticks)});
  if (below(10) == 0) link->second.push_back(link->second.back());
  return true;
}

void Simulation::deliver() {
  for (Node& node : nodes_) {
    if (now_ < node.frozen_until) continue;
    for (auto& [from, packets] : node.inbound) {
      if (from != nullptr && is_cut(*from, node)) continue;
      for (; !packets.empty() && packets.front().due <= now_; packets.pop_front())
        node.links.arrive(decode(packets.front().frames));
    }
  }
}

// Tasks die with their agent, and some of what the dead had sent dies with them.
void Simulation::bury() {
  for (Node& node : nodes_) node.dead |= node.parent != nullptr && node.parent->dead;
  for (Node& node : nodes_) {
    for (auto& [from, packets] : node.inbound) {
      if (from == nullptr || !from->dead) continue;
      packets.resize(is_cut(*from, node) ? 0 : below(std::ssize(packets) + 1));
      from = nullptr;
    }
  }
  nodes_.remove_if([](const Node& node) { return node.dead; });
}

void Simulation::launch_agents() {
  for (Site& site : sites_) {
    const std::string& name = site.host.name;
    if (now_ < site.down_until || now_ < site.launched_at + kRelaunchSeconds || registry_->agent_of(name))
      continue;
    site.launched_at = now_;
    Node& node = add_node(run_id_, {{RoleKind::kAgent, ++agents_}}, name);
    node.agent.emplace(Join{name}, node.links, node);
  }
}

void Simulation::run_scheduler() {
  if (!coordinator_ && registry_->awaited().empty()) {
    coordinator_.emplace(run_, *registry_, head_->links, observer_);
    rank_main_ ? void(program_.emplace(*coordinator_)) : void(training_.emplace(run_, *coordinator_));
    began_at_ = now_;
  }
  if (coordinator_) coordinator_->tick(now_ - began_at_);
  std::optional<Incoming> incoming;
  for (Index count = 1 + below(16); count > 0 && (incoming = head_->links.next()); --count) {
    if (coordinator_) coordinator_->receive(incoming->from, std::move(incoming->message));
    if (!coordinator_ && incoming->from.role == RoleKind::kAgent)
      registry_->receive(incoming->from, incoming->message);
  }
}

void Simulation::step() {
  now_ += kTickSeconds;
  if (now_ > kLongestRunSeconds)
    throw std::logic_error("the run hangs, waiting for " +
                           (coordinator_ ? coordinator_->awaited() : "agents or exits"));
  bury();
  if (head_ != nullptr) launch_agents();
  deliver();
  for (Node& node : nodes_) {
    if (node.dead || now_ < node.frozen_until) continue;
    node.links.pass_time(kTickSeconds);
    if (&node == head_) {
      run_scheduler();
    } else if (const auto slow = slowness_.find(node.peer.task);
               below(slow == slowness_.end() ? 2 : 2 * slow->second) == 0) {
      node.take_turn(1 + below(64));
    }
  }
}

void Simulation::run_to_the_end() {
  while (!coordinator_ || !coordinator_->stopped()) step();
}

void Simulation::wind_down() {
  end_scheduler();
  std::exchange(head_, nullptr)->dead = true;
  for (Node& node : nodes_) node.frozen_until = 0;
  while (!nodes_.empty()) step();
}

}  // namespace congru::test
