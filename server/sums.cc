#include "server/sums.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "server/stream_sum.h"

namespace congru {
namespace {

PieceId stream_of(const Layout& layout, PieceId piece) {
  const ParameterId parameter = layout.piece(piece).parameter;
  return layout.parameter(parameter).by_rows() ? layout.pieces_of(parameter).first : piece;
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
    for (const auto& [stream, sum] : streams_) {
      const ParameterId parameter = shard_.layout().piece(stream).parameter;
      add(stream, {slice, 1},
          shard_.layout().parameter(parameter).by_rows() ? Gradient(RowValues{{parameter}})
                                                         : PieceValues{stream});
    }
  }

  void continue_update(Index blocks) override {
    if (shard_.dense().update_left() == 0) return;
    const Stopwatch watch;
    shard_.dense().update_blocks(blocks);
    update_seconds_ += watch.seconds();
  }

 protected:
  ShardSums(Shard& shard, const Job& job, const Slicing& slicing, Outbox& outbox)
      : shard_(shard),
        slices_(slicing.slices),
        attempts_(slicing.slices, slicing.attempt),
        scratch_(shard.device()),
        outbox_(outbox),
        updates_before_a_pause_(job.train.staleness > 0 ? 2 * slices_ * (job.train.staleness + 1) : 1) {
    const Layout& layout = shard.layout();
    for (const PieceId piece : shard.pieces()) {
      const PieceId stream = stream_of(layout, piece);
      if (!layout.parameter(layout.piece(piece)).frozen) streams_.try_emplace(stream, shard, job, stream);
    }
  }

  virtual void begin_attempt(Index slice, Index attempt) = 0;

  void report(Index step, Index slice, Index attempts) {
    const Stopwatch watch;
    send_report({.step = step,
                 .squares = shard_.finish_sums(),
                 .slice = slice,
                 .attempts = streams_.empty() ? std::nullopt : std::optional(attempts)},
                watch);
  }

  void apply_and_report(const ApplyWhenSummed& order, Clipping clipping) {
    const Stopwatch watch;
    send_report(
        {.step = order.step, .squares = shard_.finish_and_apply({order.step, order.rate, 1}, clipping)},
        watch);
  }

  void send_report(Summed summed, const Stopwatch& watch) {
    summed.sum_seconds = std::exchange(sum_seconds_, 0) + watch.seconds();
    summed.update_seconds = std::exchange(update_seconds_, 0);
    summed.tables = shard_.table_sizes();
    summed.fullness = shard_.all_tables().make_room(updates_before_a_pause_);
    outbox_.send(kScheduler, std::move(summed));
  }

  void update(const Apply& apply) {
    const Stopwatch watch;
    shard_.begin_update(apply);
    update_seconds_ += watch.seconds();
  }

  Shard& shard_;
  Index slices_;
  std::vector<Index> attempts_;  // By slice.
  std::map<PieceId, StreamSum> streams_;
  Dense scratch_;
  double sum_seconds_ = 0;

 private:
  Outbox& outbox_;
  Index updates_before_a_pause_;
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

  void add(PieceId stream, Range slices, Gradient part) override {
    Queue& queue = queues_.at(stream);
    if (slices.end() <= queue.next) return;
    queue.terms[{slices.first, slices.count}].add(std::move(part));
    add_due_terms(stream, queue);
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
  struct Queue {
    Index next = 0;  // The first slice that is not in the sum.
    // By first slice and count: those that came early, and with `keeps_terms` all of the step's.
    std::map<std::pair<Index, Index>, Term> terms;
  };

  // A rank cannot push its own slice again. So if one is lost, the others' parts are summed anew without it.
  bool keeps_terms() const { return bound_ && slices_ > 1; }

  // Adds the largest whole term that has the next slice in it. After a worker's loss, terms may overlap.
  bool add_next_term(StreamSum& sum, Queue& queue) {
    for (auto size = static_cast<Index>(std::bit_ceil<std::uint64_t>(slices_)); size > 0; size /= 2) {
      const Range node = node_around(queue.next, size, slices_);
      const auto term = queue.terms.find({node.first, node.count});
      if (term == queue.terms.end() || !term->second.is_whole()) continue;
      sum.add(node, term->second, scratch_);
      queue.next = node.end();
      if (!keeps_terms()) queue.terms.erase(term);
      return true;
    }
    return false;
  }

  void add_due_terms(PieceId stream, Queue& queue) {
    const Stopwatch watch;
    StreamSum& sum = streams_.at(stream);
    while (queue.next < slices_ && add_next_term(sum, queue)) {
    }
    const bool whole = queue.next == slices_;
    if (whole && sum.finish()) shard_.square(stream);
    sum_seconds_ += watch.seconds();
    if (whole && --streams_open_ == 0) report_step();
  }

  void begin_attempt(Index slice, Index attempt) override {
    const auto is_replaced = [&](Index other) { return !bound_ || other == slice; };
    for (Index other = 0; other < slices_; ++other) {
      if (is_replaced(other)) attempts_[other] = attempt;
    }
    streams_open_ = std::ssize(streams_);
    for (auto& [stream, queue] : queues_) {
      std::erase_if(queue.terms, [&](const auto& entry) { return is_replaced(entry.first.first); });
      queue.next = 0;
      streams_.at(stream).begin({step_, {0, slices_}});
      add_due_terms(stream, queue);
    }
  }

  void report_step() { report(step_, 0, std::reduce(attempts_.begin(), attempts_.end())); }

  void open_next() {
    ++step_;
    for (auto& [stream, sum] : streams_) {
      queues_[stream] = {};
      sum.begin({step_, {0, slices_}});
    }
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

  void add(PieceId stream, Range slices, Gradient part) override {
    Open& open = open_[slices.first];
    Term& term = open.terms[stream];
    if (term.is_whole()) return;
    term.add(std::move(part));
    if (!term.is_whole()) return;
    ++open.streams_ended;
    report_if_whole(slices.first);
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
    std::map<PieceId, Term> terms;  // By stream.
    std::size_t streams_ended = 0;
  };

  void begin_attempt(Index slice, Index attempt) override {
    attempts_[slice] = attempt;
    open_[slice] = {open_[slice].step};
  }

  void load(Index slice) {
    for (auto& [stream, sum] : streams_) {
      sum.begin({open_[slice].step, {slice, 1}});
      sum.add({slice, 1}, open_[slice].terms.at(stream), scratch_);
      sum.finish();
    }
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
