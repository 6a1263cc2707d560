#pragma once

#include <deque>
#include <list>
#include <map>
#include <random>

#include "comm/messages/codec.h"
#include "comm/net/links.h"
#include "launch/cluster/agent.h"
#include "runtime/task.h"
#include "scheduler/program/user_program.h"
#include "scheduler/training/training.h"
#include "tests/cluster/simulated_rank.h"

namespace congru::test {

// What a run reports. As in metrics.jsonl, a replayed step replaces the earlier one.
struct EventLog final : Observer {
  void stepped(const StepReport& report) override {
    by_step[{report.step, Split::kTrain}] = {report.score.loss, report.norm};
  }
  void evaluating(Split /*split*/, Index /*slices_done*/, Index /*slices*/) override { in_evaluation = true; }
  void evaluated(Index step, Split split, const Score& score) override {
    by_step[{step, split}] = {score.loss};
    by_step[{step, split}].insert(by_step[{step, split}].end(), score.tallies.begin(), score.tallies.end());
  }
  void lost(TaskId /*task*/) override { ++losses; }
  void rolled_back(Index /*step*/) override { ++rollbacks; }
  void noted(const std::string& line) override { notes += line + "\n"; }
  std::vector<double> figures() const;

  std::map<std::pair<Index, Split>, std::vector<double>> by_step;
  bool in_evaluation = false;
  Index losses = 0;
  Index rollbacks = 0;
  std::string notes;
};

// The real coordinator, agents, workers, servers and links on one thread, with a clock of its own. A seed
// decides each message's delay, which come twice, and who runs next. Every message goes through the codec.
// The scheduler is on the plan's first host. Lost agents are started again, as the ssh launcher would.
class Simulation {
 public:
  // Sees each envelope as it is sent, and returns false to lose it.
  using Tap = std::function<bool(const Envelope&)>;

  // With `rank_main`, the workers are that program.
  Simulation(RunSpec run, Observer& observer, unsigned seed, SimulatedRank::Main rank_main = {});
  ~Simulation();

  // Ten milliseconds. An Error of the scheduler's comes out of here; a run that takes for ever throws too.
  void step();
  void run_to_the_end();
  // Until no process is left.
  void wind_down();

  // Null until all agents have joined.
  Coordinator* coordinator() { return coordinator_ ? &*coordinator_ : nullptr; }
  Index steps_done() const {
    return coordinator_ && coordinator_->has_steps() ? coordinator_->steps().steps_done() : 0;
  }
  bool finished() const {
    return training_ ? training_->finished()
                     : coordinator_ && coordinator_->stopped() && coordinator_->signal() == 0;
  }
  // A new process, which resumes from the newest checkpoint. The old one's agents and tasks are not told.
  void restart_scheduler();
  // From now on, a program's ranks survive a signal that is passed on to them.
  void handle_signals() { ranks_handle_signals_ = true; }
  void kill(TaskId task);
  void freeze(TaskId task, double seconds);
  // Its every turn takes this many times as long.
  void slow_down(TaskId task, Index factor) { slowness_[task] = factor; }
  void kill_host(const std::string& host, double seconds);
  void add_host(const Host& host);
  // What is sent meanwhile is held back, as by TCP. An empty `other` means every other host.
  void partition(const std::string& host, const std::string& other, double seconds);

  Tap tap = [](const Envelope& /*envelope*/) { return true; };

 private:
  class Node;
  struct Packet {
    Frames frames;
    double due = 0;
  };
  struct Cut {
    std::string host;
    std::string other;
    double until = 0;
  };
  struct Site {
    Host host;
    double down_until = 0;
    double launched_at = -1e9;
  };

  bool transmit(Node& from, const Envelope& envelope);
  bool is_cut(const Node& one, const Node& other) const;
  void deliver();
  void run_scheduler();
  void end_scheduler();
  void launch_agents();
  Node& add_node(RunId run, Peer peer, const std::string& host);
  Node* find(RunId run, const std::function<bool(const Node&)>& wanted);
  void bury();
  Index below(Index limit) { return static_cast<Index>(random_() % limit); }

  RunSpec run_;
  Observer& observer_;
  SimulatedRank::Main rank_main_;
  std::mt19937 random_;
  double now_ = 0;
  double began_at_ = 0;
  RunId run_id_ = 0;
  Index agents_ = 0;
  bool ranks_handle_signals_ = false;

  std::vector<Site> sites_;
  std::vector<Cut> cuts_;
  std::map<TaskId, Index> slowness_;
  std::list<Node> nodes_;
  Node* head_ = nullptr;
  std::optional<HostRegistry> registry_;
  std::optional<Coordinator> coordinator_;
  std::optional<Training> training_;
  std::optional<UserProgram> program_;
};

}  // namespace congru::test
