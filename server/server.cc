#include "server/server.h"

#include "comm/wire.h"
#include "ops/error.h"
#include "server/shard_files.h"
#include "server/starting_weights.h"

namespace congru {
namespace {

std::vector<PieceId> pieces_of_shard(const std::vector<Index>& shard_of_piece, Index shard) {
  std::vector<PieceId> pieces;
  for (PieceId piece = 0; piece < std::ssize(shard_of_piece); ++piece) {
    if (shard_of_piece[piece] == shard) pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace

Server::Server(Device& device, const Layout& layout, const Start& start, Index rank, Outbox& outbox)
    : shard_(device, layout, pieces_of_shard(start.shard_of_piece, rank), start.job.train.optimizer.moments(),
             [&outbox] { outbox.progressed(); }),
      slices_(start.job.train.slices),
      wire_(start.job.cluster.wire),
      outbox_(outbox),
      rows_(device) {
  if (!start.checkpoint_files.empty()) {
    load_shard(shard_, start.checkpoint_files);
  } else if (!start.job.model.init.empty()) {
    import_weights(shard_, start.job.model.init);
  } else {
    initialize_weights(shard_, start.job.train.seed);
  }
  sums_ = make_sums(shard_, start, outbox);
}

void Server::receive(TaskId from, Message message) {
  std::visit(Overloaded{[&](Pull& pull) { on(from, std::move(pull)); },
                        [&](Push& push) { on(from, std::move(push)); }, [&](Apply& apply) { on(apply); },
                        [&](Save& save) { on(save); },
                        // The answer would go to its next incarnation.
                        [&](Lost& /*lost*/) { waiting_.erase(from); }, [](auto& /*other*/) {}},
             message);
}

void Server::on(TaskId from, Pull pull) {
  check_slice(from, pull.slice.value_or(0));
  const Index open = sums_->open_step(pull.slice);
  if (pull.step < open) return outbox_.send(from, Passed{pull.ticket});
  for (const RowIds& rows : pull.tables) check_rows(from, rows);
  if (pull.step == open) return answer(from, pull);
  waiting_.insert_or_assign(from, std::move(pull));
}

void Server::check_slice(TaskId from, Index slice) const {
  if (slice < 0 || slice >= slices_) throw Error("{} named slice {}, of {}", from.name(), slice, slices_);
}

void Server::check_rows(TaskId from, const RowIds& rows) const {
  if (rows.table < 0 || rows.table >= shard_.layout().parameter_count())
    throw Error("{} named parameter {}, which does not exist", from.name(), rows.table);
  for (const Index id : rows.ids) {
    if (!shard_.holds_row(rows.table, id)) {
      throw Error("{} named row {} of parameter {}, which is not here", from.name(), id, rows.table);
    }
  }
}

void Server::answer(TaskId to, const Pull& pull) {
  constexpr Index kPiecesEachPart = 8;
  Device& device = shard_.device();
  const Layout& layout = shard_.layout();
  Weights weights{pull.ticket};
  if (pull.dense && snapshot_.empty()) {
    for (const PieceId piece : shard_.pieces()) {
      if (layout.parameter(layout.piece(piece)).by_rows()) continue;
      snapshot_.push_back({piece, download_payload(device, shard_.values(piece, kWeightSlot))});
    }
  }
  for (const auto& [table, ids] : pull.tables) {
    const Index cols = layout.parameter(table).cols();
    rows_.grow_for(std::ssize(ids) * cols);
    const Matrix rows = rows_.resize(std::ssize(ids), cols);
    shard_.gather(table, ids, rows);
    weights.tables.push_back(download_payload(device, rows));
  }
  device.wait();
  auto next = pull.dense ? snapshot_.begin() : snapshot_.end();
  for (; snapshot_.end() - next > kPiecesEachPart; next += kPiecesEachPart)
    outbox_.send(to, Weights{.ticket = pull.ticket, .pieces = {next, next + kPiecesEachPart}, .last = false});
  weights.pieces.assign(next, snapshot_.end());
  outbox_.send(to, std::move(weights));
}

PieceId Server::checked_stream(TaskId from, const Push& push) const {
  const Layout& layout = shard_.layout();
  const auto require = [&](bool holds) {
    if (!holds) throw Error("{} pushed a gradient that does not fit this shard", from.name());
  };
  // Its worker pulled from here first, so its step has opened.
  require(push.step == sums_->open_step(push.slice));
  if (const auto* part = std::get_if<PieceValues>(&push.gradient)) {
    require(shard_.holds(part->piece));
    const Piece& piece = layout.piece(part->piece);
    require(!layout.parameter(piece).by_rows() && holds_gradient(part->values, piece.size(), wire_));
    return part->piece;
  }
  const auto& [rows, values] = std::get<RowValues>(push.gradient);
  require(shard_.holds_table(rows.table));
  const ParameterSpec& table = layout.parameter(rows.table);
  require(holds_gradient(values, std::ssize(rows.ids) * table.cols(), wire_of(table, wire_)));
  check_rows(from, rows);
  return layout.pieces_of(rows.table).first;
}

void Server::on(TaskId from, Push push) {
  check_slice(from, push.slice);
  if (push.step < sums_->open_step(push.slice)) return;
  const PieceId stream = checked_stream(from, push);
  sums_->add(stream, std::move(push));
}

void Server::slice_added(const Slice& slice) {
  expect(slice.step == sums_->open_step(slice.index), "a local slice of the open step");
  sums_->added_in_place(slice.index);
}

void Server::on(const Apply& apply) {
  check_slice(kScheduler, apply.slice);
  if (apply.step != sums_->open_step(apply.slice)) return;
  sums_->apply(apply);
  snapshot_.clear();
  for (auto& [from, pull] : std::exchange(waiting_, {})) on(from, std::move(pull));
}

void Server::on(const Save& save) {
  if (save.steps_done + 1 != sums_->open_step(std::nullopt)) return;
  try {
    outbox_.send(kScheduler, Saved{save.steps_done, save_shard(shard_, save.path)});
  } catch (const Error& error) {
    throw Error("the checkpoint of step {} failed, and any earlier ones are whole: {}", save.steps_done,
                error.what());
  }
}

}  // namespace congru
