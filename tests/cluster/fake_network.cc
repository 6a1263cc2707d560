#include "tests/cluster/fake_network.h"

#include <algorithm>

#include "ops/error.h"

namespace congru::test {

FakeNetwork::FakeNetwork(const RunSpec& run, Observer& observer, unsigned seed, const Task::Equip& equip)
    : random_(seed), scheduler_(run, port_of(kScheduler), observer) {
  for (const TaskId task : tasks_of(run.job.cluster)) {
    tasks_.try_emplace(task, task, port_of(task), equip);
    port_of(task).send(kScheduler, Hello{});
  }
}

void FakeNetwork::Port::send(TaskId to, Message message) {
  if (const auto* weights = std::get_if<Weights>(&message)) {
    for (const Payload& rows : weights->tables) {
      network_.largest_table_answer_ =
          std::max(network_.largest_table_answer_, std::ssize(rows.bytes) / kFloatBytes);
    }
  }
  auto& link = network_.links_[{self_, to}];
  link.push_back(encode({self_, std::move(message)}));
  if (network_.random_() % 10 == 0) link.push_back(link.back());
}

bool FakeNetwork::deliver_one() {
  if (links_.empty()) return false;
  // The lesser of two draws starves some links for long.
  const auto turn = static_cast<Index>(std::min(random_() % links_.size(), random_() % links_.size()));
  const auto link = std::next(links_.begin(), turn);
  const TaskId to = link->first.second;
  Envelope envelope = decode(link->second.front());
  link->second.pop_front();
  if (link->second.empty()) links_.erase(link);
  Role& role = to == kScheduler ? static_cast<Role&>(scheduler_) : tasks_.at(to);
  role.receive(envelope.from, std::move(envelope.message));
  return true;
}

bool FakeNetwork::work_once() {
  const std::size_t first = random_();
  for (std::size_t offset = 0; offset < tasks_.size(); ++offset) {
    if (std::next(tasks_.begin(), static_cast<Index>((first + offset) % tasks_.size()))->second.work())
      return true;
  }
  return false;
}

void FakeNetwork::step() {
  const bool moved = random_() % 4 == 0 ? work_once() || deliver_one() : deliver_one() || work_once();
  if (!moved) throw Error("every role is waiting");
}

void FakeNetwork::run_to_the_end() {
  while (!scheduler_.stopped()) step();
}

}  // namespace congru::test
