#include "launch/cluster/agent.h"

namespace congru {

Agent::Agent(Join join, Network& network, Machine& machine) : network_(network), machine_(machine) {
  network_.send(kScheduler, std::move(join));
}

void Agent::receive(TaskId /*from*/, Message message) {
  if (end_) return;
  std::visit(Overloaded{[&](const Welcome& welcome) {
                          welcomed_ = true;
                          network_.set_deadlines(welcome.link_settings.deadlines);
                          network_.send(kScheduler, machine_.inspect(welcome));
                        },
                        [&](const Spawn& spawn) {
                          if (welcomed_) machine_.start(spawn);
                        },
                        [&](const Kill& order) {
                          order.signal ? machine_.signal(order.task, static_cast<int>(*order.signal))
                                       : machine_.kill(order.task);
                        },
                        [&](const Dismiss& dismiss) { end_ = dismiss; },
                        [&](const Lost& lost) {
                          loss_ = lost.how;
                          end_ = {1, "the scheduler was lost: " + lost.how};
                        },
                        [](const auto& /*other*/) {}},
             std::as_const(message));
}

bool Agent::work() {
  std::vector<Exited> ended = machine_.reap();
  // Last words come before the news of the end.
  for (Printed& printed : machine_.printed()) network_.send(kScheduler, std::move(printed));
  for (Exited& exited : ended) network_.send(kScheduler, std::move(exited));
  return false;
}

void Agent::pass_on(int signal) {
  if (!std::exchange(signalled_, true)) network_.send(kScheduler, Signalled{signal});
}

}  // namespace congru
