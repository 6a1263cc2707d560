#pragma once

#include <semaphore.h>
#include <unistd.h>

#include <functional>
#include <thread>

#include "library/store_connection.h"

namespace congru::test {

// A user's program, which blocks in its calls. It has a thread of its own for that, but runs only while the
// simulation waits for it, so a seed still decides everything.
class SimulatedRank final : public StoreConnection {
 public:
  using Main = std::function<void(StoreConnection&)>;

  SimulatedRank(const Spawn& spawn, Network& network, const Main& main) : network_(network) {
    rank = spawn.peer.task.rank;
    setup = spawn.rank.value();
    thread_ = std::jthread([this, &main] { run(main); });
  }
  SimulatedRank(const SimulatedRank&) = delete;
  ~SimulatedRank() override {
    killed_ = true;
    its_turn_.release();
  }

  Network& network() override { return network_; }
  std::optional<Incoming> receive(std::chrono::milliseconds /*timeout*/) override {
    await_turn();
    return std::move(incoming_);
  }

  // Runs the program until it next waits for a message, or ends.
  void resume(std::optional<Incoming> incoming) {
    incoming_ = std::move(incoming);
    started_ = true;
    its_turn_.release();
    our_turn_.acquire();
  }
  bool started() const { return started_; }
  const std::optional<Exited>& exit() const { return exit_; }

 private:
  struct Killed {};

  void await_turn() {
    our_turn_.release();
    its_turn_.acquire();
    if (killed_) throw Killed{};
  }

  void run(const Main& main) {
    its_turn_.acquire();
    Exited exit{.status = Exited::kFailed};
    try {
      if (killed_) return;
      network_.send(kScheduler, Hello{});
      main(*this);
      // As in the destructor of a Store, an error from here on changes nothing.
      exit = {.how = "it exited", .status = Exited::kSucceeded};
      say_finished(*this);
    } catch (const Killed&) {
      return;
    } catch (const std::exception& error) {
      if (exit.status == Exited::kFailed) exit.how = error.what();
    }
    exit_ = exit;
    our_turn_.release();
  }

  // std::binary_semaphore of GCC 12 can lose a wake-up.
  class Turn {
   public:
    Turn() { ::sem_init(&semaphore_, 0, 0); }
    Turn(const Turn&) = delete;
    ~Turn() { ::sem_destroy(&semaphore_); }
    void release() { ::sem_post(&semaphore_); }
    void acquire() { TEMP_FAILURE_RETRY(::sem_wait(&semaphore_)); }

   private:
    sem_t semaphore_{};
  };

  Network& network_;
  Turn its_turn_;
  Turn our_turn_;
  std::optional<Incoming> incoming_;
  std::optional<Exited> exit_;
  bool started_ = false;
  bool killed_ = false;
  std::jthread thread_;
};

}  // namespace congru::test
