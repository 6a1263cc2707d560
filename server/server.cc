#include "server/server.h"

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

PieceId first_piece_of_stream(const Layout& layout, PieceId id) {
  const Piece& piece = layout.piece(id);
  return layout.parameter(piece).by_rows() ? layout.pieces_of(piece.parameter).first : id;
}

}  // namespace

Server::Server(Device& device, const Layout& layout, const Start& start, Index rank, Outbox& outbox)
    : shard_(device, layout, pieces_of_shard(start.shard_of_piece, rank),
             start.job.train.optimizer.moments()),
      train_(start.job.train),
      outbox_(outbox),
      step_(start.steps_done + 1),
      scratch_(device) {
  if (!start.checkpoint_files.empty()) {
    load_shard(shard_, start.checkpoint_files);
  } else if (!start.job.model.init.empty()) {
    import_weights(shard_, start.job.model.init);
  } else {
    initialize_weights(shard_, train_.seed);
  }
  for (const PieceId piece : shard_.pieces()) streams_[first_piece_of_stream(layout, piece)];
  open_step();
}

void Server::receive(TaskId from, Message message) {
  std::visit(Overloaded{[&](Pull& pull) { on(from, std::move(pull)); },
                        [&](Push& push) { on(from, std::move(push)); }, [&](Apply& apply) { on(apply); },
                        [&](Save& save) { on(save); }, [](auto& /*other*/) {}},
             message);
}

void Server::on(TaskId from, Pull pull) {
  if (pull.step < step_) return outbox_.send(from, Passed{pull.ticket});
  for (const RowIds& rows : pull.tables) check_rows(from, rows);
  if (pull.step == step_) return outbox_.send(from, read(pull));
  ahead_.emplace_back(from, std::move(pull));
}

void Server::check_rows(TaskId from, const RowIds& rows) const {
  for (const Index id : rows.ids) {
    if (!shard_.holds_row(rows.table, id)) {
      throw Error("{} named row {} of parameter {}, which is not here", from.name(), id, rows.table);
    }
  }
}

Weights Server::read(const Pull& pull) {
  Device& device = shard_.device();
  const Layout& layout = shard_.layout();
  Weights weights{pull.ticket};
  if (pull.dense && snapshot_.empty()) {
    for (const PieceId piece : shard_.pieces()) {
      if (layout.parameter(layout.piece(piece)).by_rows()) continue;
      snapshot_.push_back({piece, download_payload(device, shard_.values(piece, kWeightSlot))});
    }
  }
  if (pull.dense) weights.pieces = snapshot_;
  for (const auto& [table, ids] : pull.tables) {
    const Index cols = layout.parameter(table).cols();
    scratch_.grow_for(std::ssize(ids) * cols);
    const Matrix rows = scratch_.resize(std::ssize(ids), cols);
    shard_.gather(table, ids, rows);
    weights.tables.push_back(download_payload(device, rows));
  }
  device.wait();
  return weights;
}

PieceId Server::stream_of(TaskId from, const Push& push) const {
  const Layout& layout = shard_.layout();
  const auto require = [&](bool holds) {
    if (!holds) throw Error("{} pushed a gradient that does not fit this shard", from.name());
  };
  require(push.slice >= 0 && push.slice < train_.slices);
  if (const auto* part = std::get_if<PieceValues>(&push.gradient)) {
    require(shard_.holds(part->piece));
    const Piece& piece = layout.piece(part->piece);
    require(!layout.parameter(piece).by_rows() && part->values.holds(piece.size()));
    return part->piece;
  }
  const auto& [rows, values] = std::get<RowValues>(push.gradient);
  require(shard_.holds_table(rows.table) &&
          values.holds(std::ssize(rows.ids) * layout.parameter(rows.table).cols()));
  check_rows(from, rows);
  return layout.pieces_of(rows.table).first;
}

void Server::on(TaskId from, Push push) {
  if (push.step < step_) return;
  if (push.step > step_) {
    ahead_.emplace_back(from, std::move(push));
    return;
  }
  Stream& stream = streams_.at(stream_of(from, push));
  const Index slice = push.slice;
  if (slice < stream.slices_added) return;
  stream.early.try_emplace(slice, std::move(push));
  while (const auto next = stream.early.extract(stream.slices_added)) {
    add(next.mapped());
    ++stream.slices_added;
  }
  if (stream.slices_added == train_.slices && --streams_open_ == 0) report();
}

void Server::add(const Push& push) {
  Device& device = shard_.device();
  if (const auto* part = std::get_if<RowValues>(&push.gradient)) {
    return device.upload(part->values.bytes, shard_.row_sum(part->rows.table).append(part->rows.ids).data);
  }
  const auto& [piece, values] = std::get<PieceValues>(push.gradient);
  const Matrix sum{shard_.dense_sum().row(shard_.blocks(piece).first), 1,
                   shard_.layout().piece(piece).size()};
  if (push.slice == 0) return device.upload(values.bytes, sum.data);
  const Matrix term = scratch_.resize(1, sum.cols);
  device.upload(values.bytes, term.data);
  device.copy(term, sum, Write::kAdd);
}

void Server::slice_added(const Slice& slice) {
  expect(slice.step == step_, "a local slice of the open step");
  if (slice.index + 1 == train_.slices) report();
}

void Server::report() {
  const Stopwatch watch;
  Summed summed{step_, shard_.finish_sums()};
  summed.seconds = std::exchange(busy_seconds_, 0) + watch.seconds();
  outbox_.send(kScheduler, std::move(summed));
}

void Server::on(const Apply& apply) {
  if (apply.step != step_) return;
  const Stopwatch watch;
  shard_.apply(train_.optimizer.rule(step_, apply.rate, apply.scale));
  busy_seconds_ += watch.seconds();
  ++step_;
  open_step();
  for (auto& [from, message] : std::exchange(ahead_, {})) receive(from, std::move(message));
}

void Server::open_step() {
  snapshot_.clear();
  for (auto& stream : streams_) stream.second.slices_added = 0;
  streams_open_ = std::ssize(streams_);
  if (streams_open_ == 0) report();
}

void Server::on(const Save& save) {
  if (save.steps_done + 1 != step_) return;
  outbox_.send(kScheduler, Saved{save.steps_done, save_shard(shard_, save.path)});
}

}  // namespace congru
