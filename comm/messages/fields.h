#pragma once

#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>

#include "comm/messages/archives.h"

// The order of each message's fields on the wire. Any change here raises kProtocolVersion.

namespace congru {

constexpr std::uint32_t kProtocolVersion = 20;

void serialize(FrameArchive auto& archive, TaskId& id) { archive(UpTo{id.role, RoleKind::kAgent}, id.rank); }
void serialize(FrameArchive auto& archive, Peer& peer) { archive(peer.task, peer.incarnation); }
void serialize(FrameArchive auto& archive, Address& address) {
  archive(address.socket, address.hosts, address.port);
}
void serialize(FrameArchive auto& archive, Contact& contact) { archive(contact.peer, contact.address); }
void serialize(FrameArchive auto& archive, LinkSettings& link_settings) {
  archive(link_settings.deadlines.silence_seconds, link_settings.deadlines.stall_seconds,
          link_settings.between_hosts, link_settings.encrypt, link_settings.ports.first,
          link_settings.ports.count, link_settings.interface, link_settings.addresses);
}
void serialize(FrameArchive auto& archive, Gpu& gpu) {
  archive(gpu.ordinal, gpu.name, gpu.memory_bytes, gpu.architecture);
}
// What an agent can find.
void serialize(FrameArchive auto& archive, Host& host) {
  archive(host.cores, host.memory_bytes, host.gpus, host.nvlink, host.cudnn, host.why_no_gpu,
          host.instruction_set, host.open_files, host.cpu_bfloat16, host.spill_bytes, host.spill_problem);
}
void serialize(FrameArchive auto& archive, Lost& lost) { archive(lost.incarnation, lost.how); }
void serialize(FrameArchive auto& archive, Join& join) {
  archive(join.host, join.version, join.agents, join.scheduler_address);
}
void serialize(FrameArchive auto& archive, MeetingPoint& point) { archive(point.address, point.port); }
void serialize(FrameArchive auto& archive, Offer& offer) {
  archive(offer.found, offer.problem, offer.meeting_point);
}
void serialize(FrameArchive auto& archive, Exited& exited) {
  archive(exited.peer, exited.how, UpTo{exited.status, Exited::kSucceeded});
}
void serialize(FrameArchive auto& archive, Printed& printed) {
  archive(printed.task, printed.to_errors, printed.lines);
}
void serialize(FrameArchive auto& archive, Signalled& signalled) { archive(signalled.signal); }
void serialize(FrameArchive auto& archive, Welcome& welcome) {
  archive(welcome.run, welcome.run_folder, UpTo{welcome.device, DeviceChoice::kCuda}, welcome.link_settings,
          welcome.needs_folder, welcome.storage_variables, welcome.spill_folder);
}
void serialize(FrameArchive auto& archive, RankSetup& rank) {
  archive(rank.workers, rank.gpus, rank.threads, rank.working_folder, rank.visible_gpus, rank.local_rank,
          rank.local_workers, rank.meeting_point);
}
void serialize(FrameArchive auto& archive, Spawn& spawn) {
  archive(spawn.peer, spawn.rank, spawn.socket_threads);
}
void serialize(FrameArchive auto& archive, Kill& order) { archive(order.task, order.signal); }
void serialize(FrameArchive auto& archive, Dismiss& dismiss) { archive(dismiss.status, dismiss.reason); }
void serialize(FrameArchive auto& archive, Assignment& assignment) {
  archive(assignment.secret, assignment.scheduler, assignment.socket_folder, assignment.agent_pid,
          assignment.link_settings, assignment.rank, assignment.socket_threads);
}
void serialize(FrameArchive auto& archive, Unreachable& report) { archive(report.peer, report.how); }
void serialize(FrameArchive auto& archive, DataSpec& data) {
  archive(data.train, data.valid, data.test, data.holdout, UpTo{data.tokens, TokenKind::kSubword},
          data.lowercase, data.encoding, data.min_count, data.max_vocabulary,
          UpTo{data.normalize, Normalization::kNfkc}, data.turkish, UpTo{data.bleu, BleuTokens::kChar});
  TokenKind target = data.target_tokens();
  archive(UpTo{target, TokenKind::kSubword});
  if (target != data.target_tokens()) data.own_target_tokens = target;
}
void serialize(FrameArchive auto& archive, OwnKey& key) { archive(key.name, key.value); }
void serialize(FrameArchive auto& archive, ModelSpec& model) {
  archive(model.kind, model.embedding, model.hidden, model.layers, model.bidirectional, model.dropout,
          model.tied, model.sparse, model.samples, model.init, model.own_keys);
}
void serialize(FrameArchive auto& archive, Optimizer& optimizer) {
  archive(UpTo{optimizer.kind, OptimizerKind::kRowWiseAdagrad}, optimizer.momentum, optimizer.weight_decay,
          optimizer.dampening, optimizer.nesterov, optimizer.beta1, optimizer.beta2, optimizer.epsilon,
          optimizer.rate_decay, optimizer.initial_accumulator, optimizer.maximize, optimizer.decoupled);
}
void serialize(FrameArchive auto& archive, OwnRule& rule) { archive(rule.optimizer, rule.rate_factor); }
void serialize(FrameArchive auto& archive, ParameterGroup& group) {
  archive(Differences{group.parameters}, group.optimizer, group.rate);
}
void serialize(FrameArchive auto& archive, Distribution& values) {
  archive(values.normal, values.mean, values.spread, values.lowest, values.highest);
}
void serialize(FrameArchive auto& archive, Skipped& skipped) { archive(skipped.updates, skipped.steps); }
void serialize(FrameArchive auto& archive, Loading& loading) {
  archive(loading.format, loading.skipped, loading.misfits, loading.without_state);
}
void serialize(FrameArchive auto& archive, AnyId& limits) {
  archive(limits.min_count, limits.max_rows, limits.max_idle_steps);
}
void serialize(FrameArchive auto& archive, TrainSpec& train) {
  archive(train.batch, train.length, train.epochs, train.steps, train.optimizer, train.rate, train.decay,
          train.decay_after, train.warmup, train.clip, train.seed, train.slices, train.staleness,
          UpTo{train.precision, Precision::kBf16}, train.checkpoint_seconds, train.checkpoint_steps,
          train.smoothing);
}
void serialize(FrameArchive auto& archive, ClusterSpec& cluster) {
  archive(cluster.workers, cluster.servers, UpTo{cluster.device, DeviceChoice::kCuda}, cluster.gpus,
          cluster.replicas, cluster.nvlink, cluster.threads, cluster.timeout_seconds, cluster.stall_seconds,
          UpTo{cluster.wire, Wire::kInt8}, UpTo{cluster.weights_wire, Wire::kBf16}, cluster.cuda_graphs,
          cluster.persistent_gru, cluster.tables.memory, cluster.tables.spill_folder);
}
void serialize(FrameArchive auto& archive, Job& job) { archive(job.data, job.model, job.train, job.cluster); }
void serialize(FrameArchive auto& archive, TensorForm& form) { archive(form.shape, form.type, form.aliases); }
void serialize(FrameArchive auto& archive, ParameterSpec& spec) {
  archive(spec.name, spec.shape, UpTo{spec.storage, Storage::kCarried}, spec.bound, spec.values, spec.frozen,
          spec.is_bf16, spec.rule, spec.any_id, spec.distribution, spec.has_fixed_shape, spec.padding_row,
          spec.form);
}
void serialize(FrameArchive auto& archive, Use& use) {
  archive(UpTo{use.operation, Operation::kRanking}, use.by_rows);
}
void serialize(FrameArchive auto& archive, GruShape& shape) {
  archive(shape.input, shape.hidden, shape.layers, shape.bidirectional);
}
// The rest of the workload is for the planner only.
void serialize(FrameArchive auto& archive, ModelInfo& model_info) {
  archive(model_info.parameters, model_info.steps_per_epoch, model_info.valid_slices, model_info.test_slices,
          model_info.workload.uses, model_info.workload.grus.shapes, model_info.workload.grus.full_lanes);
}
void serialize(FrameArchive auto& archive, Slice& slice) {
  archive(UpTo{slice.split, Split::kTest}, slice.step, slice.index);
}
void serialize(FrameArchive auto& archive, Hello& hello) { archive(hello.pid, hello.address); }
void serialize(FrameArchive auto& archive, Failed& failed) { archive(failed.reason); }
void serialize(FrameArchive auto& archive, Start& start) {
  archive(start.job, start.model_info, start.token_folder, start.steps_done, start.checkpoint_files,
          start.servers, start.gpus, start.replicas, start.threads, start.generation,
          UpTo{start.role, RoleKind::kAgent}, UpTo{start.reporting, Reporting::kMemoryAndSpans},
          start.traffic_only, start.bound_slices, start.save_bytes, start.has_own_cores, start.measures_links,
          start.loading);
}
void serialize(FrameArchive auto& archive, Ready& ready) { archive(ready.notes); }
void serialize(FrameArchive auto& archive, Damaged& damaged) { archive(damaged.reason); }
void serialize(FrameArchive auto& archive, Compute& compute) {
  archive(compute.slice, compute.attempt, compute.run.first, compute.run.count, compute.slices,
          compute.run_repeats);
}
void serialize(FrameArchive auto& archive, Computed& computed) {
  archive(computed.slice, computed.score.loss, computed.score.tokens, computed.score.tallies,
          computed.score.mistakes, computed.cost.seconds, computed.cost.pull_seconds, computed.cost.bytes,
          computed.attempt, computed.new_rate, computed.weight, computed.groups,
          Differences{computed.left_out}, Differences{computed.edited}, computed.log);
}
void serialize(FrameArchive auto& archive, PieceValues& part) {
  archive(part.piece, part.values, UpTo{part.timing, PieceValues::kAsSentAhead});
}
void serialize(FrameArchive auto& archive, RowIds& rows) {
  archive(rows.table, Differences{rows.ids}, rows.known_only);
}
void serialize(FrameArchive auto& archive, Listing& listing) { archive(listing.table, listing.with_ids); }
void serialize(FrameArchive auto& archive, RowValues& part) {
  archive(part.rows, part.values, part.part, part.last, Differences{part.counts});
}
void serialize(FrameArchive auto& archive, Pull& pull) {
  archive(pull.step, pull.ticket, pull.dense, pull.tables, pull.slice, pull.listing, pull.slot,
          pull.is_prefetch, pull.oldest_ticket);
}
void serialize(FrameArchive auto& archive, ChangedRows& rows) {
  archive(rows.entry, Differences{rows.places}, rows.values);
}
void serialize(FrameArchive auto& archive, Weights& weights) {
  archive(weights.ticket, weights.pieces, weights.tables, weights.last, weights.listed_rows,
          weights.listed_ids, weights.changed);
}
void serialize(FrameArchive auto& archive, Passed& passed) { archive(passed.ticket); }
void serialize(FrameArchive auto& archive, Push& push) {
  archive(push.step, push.slice, push.parts, push.attempt, push.slice_count);
}
void serialize(FrameArchive auto& archive, ExactSum& sum) {
  archive(cereal::binary_data(sum.multiples.data(), sizeof sum.multiples), sum.not_finite);
}
void serialize(FrameArchive auto& archive, TableSize& size) {
  archive(size.table, size.rows, size.evictions);
}
void serialize(FrameArchive auto& archive, CheckFolder& check) { archive(check.file, check.problem); }
void serialize(FrameArchive auto& archive, Summed& summed) {
  archive(summed.step, summed.squares, summed.sum_seconds, summed.update_seconds, summed.slice,
          summed.attempts, summed.tables, summed.fullness.share, summed.fullness.problem);
}
void serialize(FrameArchive auto& archive, Apply& apply) {
  archive(apply.step, apply.rate, apply.scale, apply.slice, apply.update, apply.unclipped_scale, apply.groups,
          apply.skipped);
}
void serialize(FrameArchive auto& archive, ApplyWhenSummed& order) { archive(order.step, order.rate); }
void serialize(FrameArchive auto& archive, Save& order) {
  archive(order.steps_done, order.path, order.lineage.parent, order.lineage.is_next_parent);
}
void serialize(FrameArchive auto& archive, Digest& digest) { archive(digest.sum, digest.rows); }
void serialize(FrameArchive auto& archive, Saved& saved) {
  archive(saved.steps_done, saved.file.checksum, saved.file.deltas, saved.file.bytes, saved.file.digests,
          saved.hardware, saved.error);
}
void serialize(FrameArchive auto& archive, Slicing& slicing) {
  archive(slicing.steps_done, slicing.slices, slicing.bound, slicing.attempt);
}
void serialize(FrameArchive auto& archive, Flush& flush) { archive(flush.next, flush.tables); }
void serialize(FrameArchive auto& archive, Span& span) {
  archive(UpTo{span.activity, Activity::kUpdate}, span.begin, span.end);
}
void serialize(FrameArchive auto& archive, Timeline& timeline) {
  archive(timeline.sent_at, timeline.peak_bytes, timeline.spans);
}
void serialize(FrameArchive auto& archive, Declare& declare) {
  archive(declare.model_info, declare.train, declare.follows_seed, declare.chooses_seed);
}
void serialize(FrameArchive auto& archive, Edit& edit) { archive(edit.step, edit.slice, edit.attempt); }
void serialize(FrameArchive auto& archive, Redraw& redraw) {
  archive(redraw.table, redraw.distribution, redraw.new_rows_only);
}
void serialize(FrameArchive auto& archive, Misfits& misfits) { archive(misfits.missing, misfits.unexpected); }
void serialize(FrameArchive auto& archive, Assign& assign) {
  archive(assign.piece, assign.values, assign.ids, assign.last, assign.slot, assign.edit);
}
void serialize(FrameArchive auto& archive, EndSlice& end) { archive(end.step, end.slice, end.attempt); }
void serialize(FrameArchive auto& archive, LoopSpec& loop) {
  archive(loop.steps, loop.slices, loop.checkpoint_steps, loop.checkpoint_seconds, loop.from_here,
          loop.saves_first, loop.keeps_slices);
}
void serialize(FrameArchive auto& archive, Call& call) {
  archive(UpTo{call.kind, Call::kFinish}, call.path, call.number, call.where, call.steps_done, call.edited_in,
          call.failure, call.value, call.settings_are_own, call.data, call.figures, call.loop, call.new_rate,
          call.strict, call.redraw, call.updates);
}
void serialize(FrameArchive auto& archive, Reply& reply) {
  archive(reply.refusal, reply.steps_done, reply.attempt, reply.catching_up, reply.collective_calls,
          reply.value, reply.parts, reply.first_step, reply.slices, reply.is_over, reply.updates,
          reply.changed, reply.misfits);
}
void serialize(FrameArchive auto& archive, LoopOver& over) { archive(over.state); }
void serialize(FrameArchive auto& archive, Envelope& envelope) {
  archive(envelope.run, envelope.from, envelope.to, envelope.sequence, envelope.generation, envelope.progress,
          envelope.message);
}

}  // namespace congru
