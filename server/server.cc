#include "server/server.h"

#include <algorithm>
#include <limits>
#include <random>
#include <thread>

#include "base/error.h"
#include "comm/messages/tree_sum.h"
#include "server/shard_files.h"
#include "server/starting_weights.h"

namespace congru {
namespace {

// A MiB for each thread. A worker's own shard has nobody to send to, and takes one call.
Index blocks_each_stretch(const Start& start) {
  return start.job.cluster.servers == 0 ? std::numeric_limits<Index>::max()
                                        : start.threads * (1 << 18) / Layout::kBlockFloats;
}

bool changes_weights(const Message& message) {
  return std::holds_alternative<Apply>(message) || std::holds_alternative<Assign>(message) ||
         std::holds_alternative<Redraw>(message) || std::holds_alternative<Flush>(message);
}

std::string problem_with(const Path& file) try {
  const auto files = file_system_of(file);
  if (!files->exists(file)) return "does not share that folder with the scheduler";
  const Path own = Path(file) += fmt::format("-{:x}", std::random_device()());
  files->create(own)->finish();
  files->remove_file(own);
  return "";
} catch (const Error& error) {
  return fmt::format("may not write there ({})", error.what());
}

}  // namespace

Server::Server(Device& device, const Layout& layout, const Start& start, Index rank, Outbox& outbox,
               const UnsavedWeights& unsaved)
    : shard_(device, layout, layout.pieces_of_shard(rank),
             {start.job.train.optimizer, start.job.train.seed, [&outbox] { outbox.progressed(); },
              start.job.cluster.servers > 0 ? &outbox.allocator_for(device) : nullptr,
              start.job.cluster.tables}),
      rank_(rank),
      job_(start.job),
      slicing_{start.steps_done, start.job.train.slices, start.bound_slices},
      save_bytes_(start.save_bytes),
      blocks_each_stretch_(blocks_each_stretch(start)),
      outbox_(outbox) {
  if (!start.checkpoint_files.empty()) {
    load_shard(shard_, start.checkpoint_files, unsaved, start.loading);
  } else if (!start.job.model.init.empty()) {
    import_weights(shard_, start.job.model.init);
  } else {
    initialize_weights(shard_, start.job.train.seed);
  }
  shard_.set_last_step(start.steps_done, start.loading.skipped);
  sums_ = make_sums(shard_, job_, slicing_, outbox);
}

void Server::receive(TaskId from, Message message) {
  if (changes_weights(message)) pulls_.answer_in_spite_of_disk();
  std::visit(
      Overloaded{[&](Pull& pull) { on(from, std::move(pull)); },
                 [&](Push& push) { on(from, std::move(push)); }, [&](Apply& apply) { on(apply); },
                 [&](Save& save) { on(save); }, [&](EndSlice& end) { on(from, end); },
                 [&](Flush& flush) { on(flush); }, [&](Assign& assign) { on(from, std::move(assign)); },
                 [&](Redraw& redraw) { on(redraw); },
                 [&](CheckFolder& check) {
                   outbox_.send(kScheduler, CheckFolder{check.file, problem_with(check.file)});
                 },
                 [&](ApplyWhenSummed& order) { sums_->apply_when_summed(order); },
                 [&](Lost& /*lost*/) { forget(from); }, [](auto& /*other*/) {}},
      message);
}

void Server::forget(TaskId worker) {
  pulls_.forget(worker);
  sent_ahead_.erase(worker);
}

bool Server::work() {
  const bool answered = answer_save_if_over();
  if (shard_.dense().update_left() == 0) return pulls_.wait_for_disk() || answered;
  continue_update();
  return true;
}

void Server::on(TaskId from, Pull pull) {
  // Such a slice is from before the last Flush.
  if (pull.slice >= slicing_.slices) return outbox_.send(from, Passed{pull.ticket});
  check_slice(from, pull.slice.value_or(0));
  for (const RowIds& rows : pull.tables) check_rows(from, rows);
  pulls_.add(from, std::move(pull));
}

void Server::check_slice(TaskId from, Index slice) const {
  if (slice < 0 || slice >= slicing_.slices)
    throw Error("{} named slice {}, of {}", from.name(), slice, slicing_.slices);
}

void Server::check_rows(TaskId from, const RowIds& rows) const {
  if (rows.table < 0 || rows.table >= shard_.layout().parameter_count())
    throw Error("{} named parameter {}, which does not exist", from.name(), rows.table);
  if (!shard_.layout().parameter(rows.table).by_rows())
    throw Error("{} named rows of parameter {}, which is dense", from.name(), rows.table);
  if (!rows.ids.empty() && !shard_.may_hold(rows.table, rows.ids))
    throw Error("{} named rows of parameter {} that are not here", from.name(), rows.table);
}

PieceId Server::checked_stream(TaskId from, const Gradient& gradient) const {
  const Layout& layout = shard_.layout();
  const auto require = [&](bool fits) {
    if (!fits) throw Error("{} pushed a gradient that does not fit this shard", from.name());
  };
  if (const auto* part = std::get_if<PieceValues>(&gradient)) {
    require(shard_.holds(part->piece));
    const Piece& piece = layout.piece(part->piece);
    const ParameterSpec& spec = layout.parameter(piece);
    const bool is_left_out = part->values.bytes.empty() && part->timing == PieceValues::kFinal;
    require(!spec.by_rows() && !spec.frozen &&
            (is_left_out || holds(part->values, gradient_wire(spec, job_), 1, piece.cols)));
    return part->piece;
  }
  const auto& [rows, values, part, last, counts] = std::get<RowValues>(gradient);
  require(shard_.holds_table(rows.table) && !layout.parameter(rows.table).frozen);
  const ParameterSpec& table = layout.parameter(rows.table);
  require(holds(values, gradient_wire(table, job_), std::ssize(rows.ids), table.cols()));
  require(part >= 0 && part < Index{1} << 32 && (counts.empty() || counts.size() == rows.ids.size()));
  require(std::ranges::all_of(counts, [&](Index count) { return count > 0 && count <= slicing_.slices; }));
  check_rows(from, rows);
  return layout.pieces_of(rows.table).first;
}

bool Server::admit(TaskId from, Index step, Index slice, Index attempt) {
  if (attempt < slicing_.attempt) return false;
  check_slice(from, slice);
  const Index open = sums_->open_step(slice);
  if (step < open) return false;
  // Its worker pulled from here first, so its step has opened.
  if (step > open) throw Error("{} pushed a gradient of step {} in step {}", from.name(), step, open);
  finish_update();
  return sums_->accept_attempt(slice, attempt);
}

void Server::on(TaskId from, const EndSlice& end) {
  if (admit(from, end.step, end.slice, end.attempt)) sums_->end_slice(end.slice);
}

void Server::on(TaskId from, Assign assign) {
  if (assign.edit && assign.edit->attempt.value_or(slicing_.attempt) < slicing_.attempt) return;
  answers_.weights_change();
  finish_update();
  if (!assign.edit) {
    finish_save();
    pulls_.all_rows_change();
  }
  assignments_.receive(from, std::move(assign));
}

void Server::on(const Redraw& redraw) {
  finish_update();
  finish_save();
  pulls_.all_rows_change();
  assignments_.carry_out_lasting_edits();
  redraw_table(shard_, redraw, job_.train.seed);
}

void Server::finish_save() {
  while (save_ && !save_->has_answered() && !answer_save_if_over()) {
    outbox_.progressed();
    std::this_thread::yield();
  }
}

void Server::prepare_for_edits() {
  finish_update();
  answers_.weights_change();
  if (assignments_.has_edits_of_tables()) finish_save();
}

void Server::resolve_parts_sent_ahead(TaskId from, Push& push) {
  for (Gradient& part : push.parts) {
    auto* const dense = std::get_if<PieceValues>(&part);
    if (dense == nullptr) continue;
    if (dense->timing == PieceValues::kAhead) {
      sent_ahead_[from][checked_stream(from, part)] = dense->values;
    } else if (const auto kept = sent_ahead_[from].extract(dense->piece);
               kept && dense->timing == PieceValues::kAsSentAhead) {
      dense->values = kept.mapped();
    }
  }
  std::erase_if(push.parts, [](const Gradient& part) {
    const auto* const dense = std::get_if<PieceValues>(&part);
    return dense != nullptr && dense->timing == PieceValues::kAhead;
  });
}

void Server::on(TaskId from, Push push) {
  resolve_parts_sent_ahead(from, push);
  if (push.parts.empty() || !admit(from, push.step, push.slice, push.attempt)) return;
  const Range slices{push.slice, push.slice_count};
  const bool may_be_several = !slicing_.bound && job_.train.staleness == 0;
  if (!is_node(slices, slicing_.slices) || (slices.count > 1 && !may_be_several))
    throw Error("{} pushed a sum of {} slices from {} on, which it may not", from.name(), slices.count,
                slices.first);
  for (Gradient& part : push.parts) {
    const PieceId stream = checked_stream(from, part);
    sums_->add(stream, slices, std::move(part));
  }
}

void Server::slice_added(const Slice& slice, Index tokens) {
  expect(slice.step == sums_->open_step(slice.index), "a local slice of the open step");
  sums_->added_in_place(slice.index, tokens);
}

void Server::on(const Apply& apply) {
  check_slice(kScheduler, apply.slice);
  if (apply.step != sums_->open_step(apply.slice)) return;
  prepare_for_edits();
  assignments_.before_update(apply.step);
  sums_->apply(apply);
  continue_update();
  pulls_.step_opened();
}

void Server::on(const Save& save) {
  if (save.steps_done + 1 != sums_->open_step(std::nullopt)) return;
  save_.reset();
  finish_update();
  save_ = std::make_unique<ShardSave>(shard_, save, job_, save_bytes_, outbox_.allows_threads());
}

bool Server::answer_save_if_over() {
  std::optional<Saved> saved = save_ ? save_->poll() : std::nullopt;
  if (!saved) return false;
  if (save_->finished()) save_.reset();
  outbox_.send(kScheduler, std::move(*saved));
  return true;
}

void Server::on(const Flush& flush) {
  prepare_for_edits();
  assignments_.carry_out_lasting_edits();
  // First, since new sums may report at once.
  outbox_.send(kScheduler, Flush{flush.next, shard_.table_sizes()});
  if (!flush.next) return;
  assignments_.drop_edits();
  slicing_ = *flush.next;
  sums_ = make_sums(shard_, job_, slicing_, outbox_);
}

}  // namespace congru
