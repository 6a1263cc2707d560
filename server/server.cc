#include "server/server.h"

#include <algorithm>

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
      outbox_(outbox) {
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

Payload Server::gathered(const RowIds& rows) {
  std::vector<Dense>& rooms = answer_rooms_[rows.table];
  const auto free = std::ranges::find(rooms, false, &Dense::shared);
  Dense& room = free != rooms.end() ? *free : rooms.emplace_back(shard_.device());
  const Index cols = shard_.layout().parameter(rows.table).cols();
  room.grow_for(std::ssize(rows.ids) * cols);
  shard_.gather(rows.table, rows.ids, room.resize(std::ssize(rows.ids), cols));
  return payload_in(room, room.view());
}

void Server::answer(TaskId to, const Pull& pull) {
  // A worker copies each part out of its cache while the next one arrives.
  constexpr std::size_t kFullPartBytes = 1 << 19;
  const Layout& layout = shard_.layout();
  if (pull.dense && snapshot_.empty()) {
    for (const PieceId piece : shard_.pieces()) {
      if (!layout.parameter(layout.piece(piece)).by_rows()) snapshot_.push_back({piece, shard_.lend(piece)});
    }
  }
  Weights part{pull.ticket};
  for (const RowIds& rows : pull.tables) part.tables.push_back(gathered(rows));
  shard_.device().wait();
  std::size_t bytes = 0;
  for (const PieceValues& piece : std::span(snapshot_).first(pull.dense ? snapshot_.size() : 0)) {
    if (bytes >= kFullPartBytes) {
      part.last = false;
      outbox_.send(to, std::exchange(part, {pull.ticket}));
      bytes = 0;
    }
    part.pieces.push_back(piece);
    bytes += piece.values.bytes.size();
  }
  outbox_.send(to, std::move(part));
}

PieceId Server::checked_stream(TaskId from, const Gradient& gradient) const {
  const Layout& layout = shard_.layout();
  const auto require = [&](bool holds) {
    if (!holds) throw Error("{} pushed a gradient that does not fit this shard", from.name());
  };
  if (const auto* part = std::get_if<PieceValues>(&gradient)) {
    require(shard_.holds(part->piece));
    const Piece& piece = layout.piece(part->piece);
    require(!layout.parameter(piece).by_rows() && holds_gradient(part->values, piece.size(), wire_));
    return part->piece;
  }
  const auto& [rows, values] = std::get<RowValues>(gradient);
  require(shard_.holds_table(rows.table));
  const ParameterSpec& table = layout.parameter(rows.table);
  require(holds_gradient(values, std::ssize(rows.ids) * table.cols(), wire_of(table, wire_)));
  check_rows(from, rows);
  return layout.pieces_of(rows.table).first;
}

void Server::on(TaskId from, Push push) {
  check_slice(from, push.slice);
  const Index open = sums_->open_step(push.slice);
  if (push.step < open) return;
  // Its worker pulled from here first, so its step has opened.
  if (push.step > open)
    throw Error("{} pushed a gradient of step {} in step {}", from.name(), push.step, open);
  for (Gradient& part : push.parts) {
    const PieceId stream = checked_stream(from, part);
    sums_->add(stream, push.slice, std::move(part));
  }
}

void Server::slice_added(const Slice& slice) {
  expect(slice.step == sums_->open_step(slice.index), "a local slice of the open step");
  sums_->added_in_place(slice.index);
}

void Server::on(const Apply& apply) {
  check_slice(kScheduler, apply.slice);
  if (apply.step != sums_->open_step(apply.slice)) return;
  snapshot_.clear();
  sums_->apply(apply);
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
