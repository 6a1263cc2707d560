#include "comm/messages/ranges.h"

#include <algorithm>

#include "base/error.h"
#include "comm/messages/role.h"

namespace congru {
namespace {

// A sum or a product with a small number cannot overflow from here.
constexpr Index kMostCount = Index{1} << 48;
constexpr Index kWidest = 1 << 24;
constexpr Index kMostAttempts = Index{1} << 32;
constexpr Index kMostGpus = 64;

template <class Number>
void check(Number value, std::type_identity_t<Number> lowest, std::type_identity_t<Number> highest,
           const char* what) {
  if (!(value >= lowest && value <= highest)) throw Error("{} is {}, which is out of range", what, value);
}

void check(Peer peer) {
  if (peer.task.role != RoleKind::kAgent)
    check(peer.task.rank, 0, peer.task.role == RoleKind::kScheduler ? 0 : kMostTasks - 1, "a rank");
  check(peer.incarnation, 0, kMostCount, "an incarnation");
}

void check_task(Peer peer) {
  check(peer);
  check(static_cast<int>(peer.task.role), static_cast<int>(RoleKind::kWorker),
        static_cast<int>(RoleKind::kServer), "a task's role");
}

void check(const LinkSettings& link_settings) {
  check(link_settings.deadlines.silence_seconds, 1, 1e9, "a timeout");
  check(link_settings.deadlines.stall_seconds, 1, 1e9, "a timeout");
  check(link_settings.ports.first, 0, 65535, "a port");
  check(link_settings.ports.count, 0, 65536 - link_settings.ports.first, "a number of ports");
}

void check(const Host& host) {
  check(host.cores.value_or(1), 1, 1 << 16, "a number of cores");
  check(host.memory_bytes.value_or(0), 0, kMostCount << 8, "a host's memory");
  check(std::ssize(host.gpus), 0, kMostGpus, "a number of GPUs");
  for (int ordinal = 0; ordinal < std::ssize(host.gpus); ++ordinal) {
    check(host.gpus[ordinal].ordinal, ordinal, ordinal, "a GPU's number");
    check(host.gpus[ordinal].memory_bytes, 0, kMostCount, "a GPU's memory");
  }
  for (const std::vector<Index>& group : host.nvlink) {
    for (const Index ordinal : group) check(ordinal, 0, std::ssize(host.gpus) - 1, "a linked GPU");
  }
}

void check(const Job& job) {
  check(job.model.embedding, 1, kWidest, "a width");
  check(job.model.hidden, 1, kWidest, "a width");
  check(job.model.layers, 1, 64, "a number of layers");
  check(job.model.samples, 0, kWidest, "a number of samples");
  for (const OwnKey& key : job.model.own_keys) check(key.value, 0, kMostCount, "a key of the model");
  check(job.train.batch, 1, kWidest, "a batch");
  check(job.train.length, 1, kWidest, "a length");
  check(job.train.slices, 1, job.train.batch, "a number of slices");
  check(job.train.staleness, 0, kWidest, "a staleness");
  check(job.cluster.tables.memory.value_or(0), 0, Index{1} << 50, "the memory for tables");
  check(job.cluster.workers, 1, kMostTasks, "a number of workers");
  check(job.cluster.servers, 0, kMostTasks, "a number of servers");
}

void check(const ModelInfo& model_info) {
  check(std::ssize(model_info.parameters), 0, 1 << 16, "a number of parameters");
  for (const ParameterSpec& spec : model_info.parameters) {
    check(std::ssize(spec.shape), 1, 2, "a number of dimensions");
    check(spec.cols(), 1, kWidest, "a number of columns");
    check(spec.rows(), spec.any_id ? 0 : 1, spec.any_id ? 0 : kMostCount / spec.cols(), "a number of rows");
    if (spec.any_id) {
      check(spec.by_rows() ? 1 : 0, 1, 1, "the kind of a table for any id");
      check(spec.any_id->max_rows, 0, AnyId::kHighestCap, "a cap on rows");
    }
    if (spec.padding_row) check(*spec.padding_row, 0, spec.rows() - 1, "a padding row");
    if (!spec.values.empty()) check(std::ssize(spec.values), spec.size(), spec.size(), "a number of values");
  }
}

void check(const std::vector<Skipped>& skipped) {
  for (const auto& [updates, steps] : skipped) {
    check(updates, -(kMostCount << 8), kMostCount << 8, "a number of updates");
    check(steps, 0, kMostCount, "a number of steps");
  }
}

void check(const Start& start) {
  check(start.job);
  check(start.model_info);
  const Index parameters = std::ssize(start.model_info.parameters);
  for (const auto* ids : {&start.loading.misfits, &start.loading.without_state}) {
    for (const ParameterId id : *ids) check(id, 0, parameters - 1, "a parameter");
  }
  check(start.loading.skipped);
  double dense_floats = 0;
  for (const ParameterSpec& spec : start.model_info.parameters)
    dense_floats += spec.by_rows() ? 0 : static_cast<double>(spec.size());
  check(dense_floats, 0, 0x1p42, "a number of dense weights");
  for (const GruShape& shape : start.model_info.workload.grus.shapes) {
    for (const Index width : {shape.input, shape.hidden}) check(width, 1, kWidest * kWidest, "a GRU's width");
    check(shape.layers, 1, 64, "a number of layers");
  }
  check(start.steps_done, 0, kMostCount, "a step");
  check(start.generation, 0, kMostCount, "a generation");
  check(start.replicas, 1, kMostGpus, "a number of replicas");
  check(start.save_bytes, 0, kMostCount << 8, "the room for a save");
  check(start.threads, 1, 1 << 16, "a number of threads");
  if (!start.gpus.empty()) check(std::ssize(start.gpus), start.replicas, start.replicas, "a number of GPUs");
  for (const Index ordinal : start.gpus) check(ordinal, 0, kMostGpus - 1, "a GPU's number");
  check(std::ssize(start.servers), start.job.cluster.servers, start.job.cluster.servers,
        "a number of addresses");
  for (const Contact& server : start.servers) {
    check_task(server.peer);
    check(server.address.port, 0, 65535, "a port");
  }
}

void check(const Slice& slice) {
  check(slice.step, 1, kMostCount, "a step");
  check(slice.index, 0, kMostCount, "a slice");
}

void check(const Compute& compute) {
  check(compute.slice);
  check(compute.run.first, 0, compute.slice.index, "a run's first slice");
  check(compute.run.count, compute.slice.index + 1 - compute.run.first, kWidest, "a run's length");
  check(compute.slices, compute.run.end(), 2 * kMostCount, "a number of slices");
}

void check_attempt(Index attempt) { check(attempt, 0, kMostAttempts, "an attempt"); }

void check(const Slicing& slicing) {
  check(slicing.steps_done, 0, kMostCount, "a step");
  check(slicing.slices, 1, kWidest, "a number of slices");
  check_attempt(slicing.attempt);
}

void check(const Call& call) {
  check(call.loop.steps, 0, kMostCount, "a step");
  check(call.steps_done, 0, kMostCount, "a number of steps");
  check(call.number, 0, kMostCount, "a number of calls");
  check(call.loop.slices, 0, kWidest, "a number of slices");
  check(call.loop.checkpoint_steps, 0, kMostCount, "a number of steps");
  check(call.new_rate.value_or(0), 0, 1e38, "a rate");
  for (const Index updates : call.updates) check(updates, -1, kMostCount, "a number of updates");
}

}  // namespace

void check_ranges(const Envelope& envelope) {
  check(envelope.from);
  check(envelope.to);
  std::visit(Overloaded{[](const Lost& /*lost*/) { throw Error("it is of a kind that never travels"); },
                        [](const Join& join) { check(join.agents, 1, 1 << 20, "a number of agents"); },
                        [](const Offer& offer) { check(offer.found); },
                        [](const Signalled& signalled) { check(signalled.signal, 1, 64, "a signal"); },
                        [](const Welcome& welcome) { check(welcome.link_settings); },
                        [](const Dismiss& dismiss) { check(dismiss.status, 0, 255, "an exit status"); },
                        [](const Spawn& spawn) {
                          check_task(spawn.peer);
                          check(spawn.socket_threads, 1, 64, "a number of threads");
                        },
                        [](const Assignment& assignment) { check(assignment.link_settings); },
                        [](const Hello& hello) { check(hello.address.port, 0, 65535, "a port"); },
                        [](const Start& start) { check(start); },
                        [](const Compute& compute) { check(compute); },
                        [](const Computed& computed) {
                          check(computed.score.tokens, 0, kMostCount, "a number of tokens");
                          check(computed.new_rate.value_or(0), 0, 1e38, "a rate");
                          check(computed.weight, 0, 1e38, "a weight");
                          check(computed.cost.bytes, 0, kMostCount >> 8, "a number of bytes");
                        },
                        [](const Pull& pull) {
                          check(pull.step, kAnyStep, kMostCount, "a step");
                          check(pull.slot, 0, kMostSlots - 1, "a slot");
                        },
                        [](const Assign& assign) { check(assign.slot, 0, kMostSlots - 1, "a slot"); },
                        [](const Apply& apply) {
                          check(apply.update, 1, kMostCount << 8, "a number of updates");
                          check(apply.rate, 0, 1e38, "a rate");
                          check(apply.skipped);
                          // Above 1 if the slices' weights add up to less.
                          check(apply.scale, 0, 1e38, "a scale");
                        },
                        [](const ApplyWhenSummed& order) { check(order.rate, 0, 1e38, "a rate"); },
                        [](const Kill& order) { check(order.signal.value_or(1), 1, 64, "a signal"); },
                        [](const Declare& declare) { check(declare.model_info); },
                        [](const Call& call) { check(call); },
                        [](const Push& push) { check_attempt(push.attempt); },
                        [](const EndSlice& end) { check_attempt(end.attempt); },
                        [](const Flush& flush) { check(flush.next.value_or(Slicing{})); },
                        [](const Reply& reply) { check(reply.steps_done, 0, kMostCount, "a step"); },
                        [](const Save& save) { check(save.steps_done, 0, kMostCount, "a step"); },
                        [](const auto& /*only compared, or checked by its role*/) {}},
             envelope.message);
}

}  // namespace congru
