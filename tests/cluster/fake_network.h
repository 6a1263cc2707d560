#pragma once

#include <deque>
#include <map>
#include <random>

#include "comm/codec.h"
#include "launch/run/task.h"
#include "scheduler/scheduler.h"

namespace congru::test {

// Every figure that a run reports.
struct Diary final : Observer {
  void stepped(const StepReport& report) override {
    figures.insert(figures.end(), {report.score.loss, report.norm});
  }
  void evaluating(Split /*split*/, Index /*slices_done*/, Index /*slices*/) override { in_evaluation = true; }
  void evaluated(Index /*step*/, Split /*split*/, const Score& score) override {
    figures.push_back(score.loss);
  }

  std::vector<double> figures;
  bool in_evaluation = false;
};

// The real scheduler, workers and servers on one thread. A seed decides which link delivers next, which
// worker computes, and which messages come twice. Every message goes through the codec.
class FakeNetwork {
 public:
  FakeNetwork(const RunSpec& run, Observer& observer, unsigned seed,
              const Task::Equip& equip = assigned_equipment);

  Scheduler& scheduler() { return scheduler_; }
  // One delivery or one stretch of work. It throws if there is neither, which would be a hang.
  void step();
  void run_to_the_end();
  // The most floats that one answer to a pull has carried for one table.
  Index largest_table_answer() const { return largest_table_answer_; }

 private:
  class Port final : public Outbox {
   public:
    Port(FakeNetwork& network, TaskId self) : network_(network), self_(self) {}
    void send(TaskId to, Message message) override;

   private:
    FakeNetwork& network_;
    TaskId self_;
  };

  Port& port_of(TaskId task) { return ports_.try_emplace(task, *this, task).first->second; }
  bool deliver_one();
  bool work_once();

  std::mt19937 random_;
  std::map<TaskId, Port> ports_;
  std::map<std::pair<TaskId, TaskId>, std::deque<Frames>> links_;  // By sender and receiver; none is empty.
  Scheduler scheduler_;
  std::map<TaskId, Task> tasks_;
  Index largest_table_answer_ = 0;
};

}  // namespace congru::test
