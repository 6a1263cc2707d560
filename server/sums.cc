#include "server/sums.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "comm/wire.h"

namespace congru {
namespace {

PieceId stream_of(const Layout& layout, PieceId piece) {
  const ParameterId parameter = layout.piece(piece).parameter;
  return layout.parameter(parameter).by_rows() ? layout.pieces_of(parameter).first : piece;
}

Index number_of(const Gradient& part) {
  const auto* rows = std::get_if<RowValues>(&part);
  return rows != nullptr ? rows->part : 0;
}

bool ends_stream(const Gradient& part) {
  const auto* rows = std::get_if<RowValues>(&part);
  return rows == nullptr || rows->last;
}

bool is_left_out(const Gradient& part) {
  const auto* piece = std::get_if<PieceValues>(&part);
  return piece != nullptr && piece->values.bytes.empty();
}

// What both kinds do with the shard.
class ShardSums : public Sums {
 public:
  bool accept_attempt(Index slice, Index attempt) override {
    if (attempt > attempts_[slice]) begin_attempt(slice, attempt);
    return attempt == attempts_[slice];
  }

  // For the streams that the slice has pushed, these empty parts are repeats.
  void end_slice(Index slice) override {
    for (const PieceId stream : streams_) {
      const ParameterId parameter = shard_.layout().piece(stream).parameter;
      add(stream, slice,
          shard_.layout().parameter(parameter).by_rows() ? Gradient(RowValues{{parameter}})
                                                         : PieceValues{stream});
    }
  }

  void continue_update(Index blocks) override {
    if (shard_.update_left() == 0) return;
    const Stopwatch watch;
    shard_.update_blocks(blocks);
    update_seconds_ += watch.seconds();
  }

 protected:
  ShardSums(Shard& shard, const Job& job, const Slicing& slicing, Outbox& outbox)
      : shard_(shard),
        slices_(slicing.slices),
        attempts_(slicing.slices, slicing.attempt),
        optimizer_(job.train.optimizer),
        wire_(job.cluster.wire),
        outbox_(outbox),
        term_(shard.device()) {
    shard.clear_row_sums();
    const Layout& layout = shard.layout();
    for (const PieceId piece : shard.pieces()) {
      if (!layout.parameter(layout.piece(piece)).frozen) streams_.insert(stream_of(layout, piece));
    }
  }

  virtual void begin_attempt(Index slice, Index attempt) = 0;

  // A table's rows are listed after the earlier ones either way.
  void put(const Gradient& gradient, Write write) {
    Device& device = shard_.device();
    if (const auto* part = std::get_if<RowValues>(&gradient)) {
      const Wire wire = wire_of(shard_.layout().parameter(part->rows.table), wire_);
      return unpack_gradient(wire, part->values, device,
                             shard_.row_sum(part->rows.table).append(part->rows.ids).data);
    }
    const auto& [piece, values, timing] = std::get<PieceValues>(gradient);
    if (write == Write::kAssign) shard_.set_left_out(piece, is_left_out(gradient));
    if (is_left_out(gradient)) return;
    const Matrix sum{shard_.dense_sum().row(shard_.blocks(piece).first), 1,
                     shard_.layout().piece(piece).size()};
    if (write == Write::kAssign) return unpack_gradient(wire_, values, device, sum.data);
    if (const float* floats = gradient_in_place(wire_, values, device))
      return device.copy({floats, 1, sum.cols}, sum, Write::kAdd);
    const Matrix term = term_.resize(1, sum.cols);
    unpack_gradient(wire_, values, device, term.data);
    device.copy(term, sum, Write::kAdd);
  }

  void report(Index step, Index slice, Index attempts) {
    const Stopwatch watch;
    send_report({.step = step, .squares = shard_.finish_sums(), .slice = slice, .attempts = attempts}, watch);
  }

  void apply_and_report(const ApplyWhenSummed& order, Clipping clipping) {
    const Stopwatch watch;
    const UpdateRule rule = optimizer_.rule(order.step, order.rate, 1);
    send_report({.step = order.step, .squares = shard_.finish_and_apply(rule, clipping)}, watch);
  }

  void send_report(Summed summed, const Stopwatch& watch) {
    summed.sum_seconds = std::exchange(sum_seconds_, 0) + watch.seconds();
    summed.update_seconds = std::exchange(update_seconds_, 0);
    outbox_.send(kScheduler, std::move(summed));
  }

  void update(const Apply& apply) {
    const Stopwatch watch;
    shard_.prepare_own_rules(apply);
    shard_.begin_update(optimizer_.rule(apply.update, apply.rate, apply.scale));
    update_seconds_ += watch.seconds();
  }

  Shard& shard_;
  Index slices_;
  std::vector<Index> attempts_;  // By slice.
  std::set<PieceId> streams_;
  double sum_seconds_ = 0;

 private:
  Optimizer optimizer_;
  Wire wire_;
  Outbox& outbox_;
  Dense term_;
  double update_seconds_ = 0;
};

class StepSums final : public ShardSums {
 public:
  StepSums(Shard& shard, const Job& job, const Slicing& slicing, Outbox& outbox)
      : ShardSums(shard, job, slicing, outbox),
        clip_(job.train.clip),
        bound_(slicing.bound),
        step_(slicing.steps_done) {
    open_next();
  }

  Index open_step(std::optional<Index> /*slice*/) const override { return step_; }

  void add(PieceId stream, Index slice, Gradient part) override {
    Queue& queue = queues_.at(stream);
    const Turn turn{slice, number_of(part)};
    if (turn < queue.next) return;
    queue.parts.try_emplace(turn, std::move(part));
    add_due_parts(stream, queue);
  }

  void added_in_place(Index slice, Index tokens) override {
    tokens_ = (slice == 0 ? 0 : tokens_) + tokens;
    if (slice + 1 < slices_) return;
    if (order_.step != step_) return report_step();
    expect(tokens_ > 0, "a model that calls Parameters::set_tokens");
    apply_and_report(order_, mean_over(tokens_, clip_));
    open_next();
  }

  void apply_when_summed(const ApplyWhenSummed& order) override { order_ = order; }

  void apply(const Apply& apply) override {
    update(apply);
    open_next();
  }

 private:
  struct Turn {
    Index slice = 0;
    Index part = 0;

    std::strong_ordering operator<=>(const Turn&) const = default;
  };
  struct Queue {
    Turn next;
    bool has_terms = false;
    std::map<Turn, Gradient> parts;  // Those that came early, and with `keeps_parts` all of the step's.
  };

  // A rank cannot push its own slice again. So if one is lost, the others' parts are summed anew without it.
  bool keeps_parts() const { return bound_ && slices_ > 1; }

  void add_due_parts(PieceId stream, Queue& queue) {
    const Stopwatch watch;
    for (auto due = queue.parts.find(queue.next); due != queue.parts.end();
         due = queue.parts.find(queue.next)) {
      const Gradient& part = due->second;
      put(part, queue.has_terms ? Write::kAdd : Write::kAssign);
      queue.has_terms |= !is_left_out(part);
      queue.next =
          ends_stream(part) ? Turn{queue.next.slice + 1, 0} : Turn{queue.next.slice, queue.next.part + 1};
      if (!keeps_parts()) queue.parts.erase(due);
    }
    const bool whole = queue.next.slice == slices_;
    const Layout& layout = shard_.layout();
    if (whole && queue.has_terms && !layout.parameter(layout.piece(stream)).by_rows()) shard_.square(stream);
    sum_seconds_ += watch.seconds();
    if (whole && --streams_open_ == 0) report_step();
  }

  void begin_attempt(Index slice, Index attempt) override {
    const auto is_replaced = [&](Index other) { return !bound_ || other == slice; };
    for (Index other = 0; other < slices_; ++other) {
      if (is_replaced(other)) attempts_[other] = attempt;
    }
    shard_.clear_row_sums();
    streams_open_ = std::ssize(streams_);
    for (auto& [stream, queue] : queues_) {
      std::erase_if(queue.parts, [&](const auto& entry) { return is_replaced(entry.first.slice); });
      queue = {.parts = std::move(queue.parts)};
      add_due_parts(stream, queue);
    }
  }

  void report_step() { report(step_, 0, std::reduce(attempts_.begin(), attempts_.end())); }

  void open_next() {
    ++step_;
    for (const PieceId stream : streams_) queues_[stream] = {};
    streams_open_ = std::ssize(streams_);
    if (streams_open_ == 0) report_step();
  }

  double clip_;
  bool bound_;
  Index step_;
  ApplyWhenSummed order_;
  Index tokens_ = 0;  // Of the slices that were added in place.
  std::map<PieceId, Queue> queues_;
  Index streams_open_ = 0;
};

// The shard has room for one sum, so each slice's pushes are kept until it is applied.
class SliceSums final : public ShardSums {
 public:
  SliceSums(Shard& shard, const Job& job, const Slicing& slicing, Outbox& outbox)
      : ShardSums(shard, job, slicing, outbox), open_(slices_, {slicing.steps_done + 1}) {
    for (Index slice = 0; slice < slices_; ++slice) report_if_whole(slice);
  }

  Index open_step(std::optional<Index> slice) const override {
    return (slice ? open_.at(*slice) : *std::ranges::min_element(open_, {}, &Open::step)).step;
  }

  void add(PieceId stream, Index slice, Gradient part) override {
    const bool ends = ends_stream(part);
    if (!open_[slice].pushes.try_emplace({stream, number_of(part)}, std::move(part)).second || !ends) return;
    ++open_[slice].streams_ended;
    report_if_whole(slice);
  }

  void added_in_place(Index slice, Index /*tokens*/) override {
    in_shard_ = slice;
    report(open_[slice].step, slice, attempts_[slice]);
  }

  void apply(const Apply& apply) override {
    if (in_shard_ != apply.slice) {
      load(apply.slice);
      shard_.finish_sums();
    }
    update(apply);
    in_shard_.reset();
    open_[apply.slice] = {apply.step + 1};
    report_if_whole(apply.slice);
  }

 private:
  struct Open {
    Index step = 0;
    std::map<std::pair<PieceId, Index>, Gradient> pushes;  // By stream and part.
    std::size_t streams_ended = 0;
  };

  void begin_attempt(Index slice, Index attempt) override {
    attempts_[slice] = attempt;
    open_[slice] = {open_[slice].step};
  }

  void load(Index slice) {
    shard_.clear_row_sums();
    for (const auto& entry : open_[slice].pushes) put(entry.second, Write::kAssign);
    in_shard_ = slice;
  }

  void report_if_whole(Index slice) {
    if (open_[slice].streams_ended < streams_.size()) return;
    load(slice);
    report(open_[slice].step, slice, attempts_[slice]);
  }

  std::vector<Open> open_;  // By slice.
  std::optional<Index> in_shard_;
};

}  // namespace

std::unique_ptr<Sums> make_sums(Shard& shard, const Job& job, const Slicing& slicing, Outbox& outbox) {
  if (job.train.staleness > 0) return std::make_unique<SliceSums>(shard, job, slicing, outbox);
  return std::make_unique<StepSums>(shard, job, slicing, outbox);
}

}  // namespace congru
