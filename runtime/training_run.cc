#include "runtime/training_run.h"

#include "base/error.h"
#include "runtime/in_process.h"
#include "scheduler/training/training.h"

namespace congru {

Outcome train_in_process(const RunSpec& run, Observer& observer, const Signals& signals) {
  InProcessCluster cluster(run, observer);
  Coordinator& coordinator = cluster.coordinator();
  Training training(run, coordinator);
  while (!coordinator.stopped()) {
    if (signals.received() != 0) coordinator.interrupt(signals.received());
    expect(cluster.advance() || cluster.wait_for_background_work(),
           "the scheduler or the worker to have something to do");
  }
  return {training.finished() ? 0 : signals.received(), training.last_checkpoint()};
}

}  // namespace congru
