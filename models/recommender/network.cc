// An item table, a GRU over the session so far, and a softmax over the next item.

#include <unordered_set>

#include "models/recommender/network.h"
#include "models/recommender/scores.h"

namespace congru::recommender {
namespace {

constexpr Index kItemsShown = 10;

// A run folder of format 1 has no shares, but its items are numbered by falling count.
Answer most_popular(const Lexicon& lexicon, Index top) {
  const auto& popular = lexicon.popular;
  Answer answer{.popular = true};
  for (Index rank = 0;
       rank < std::min(top, popular.empty() ? lexicon.inputs.size() - kFirstItem : std::ssize(popular));
       ++rank) {
    const auto [id, share] =
        popular.empty() ? std::pair<TokenId, double>(kFirstItem + rank, 0) : popular[rank];
    answer.ranked.emplace_back(lexicon.inputs.token(id), share);
  }
  return answer;
}

// Adds the last item's own vector to the GRU's state, so that items like it rank high before the GRU has
// learnt anything of them. Then it adds what a gated layer makes of the sum.
class Residual {
 public:
  Residual(ParameterList& list, const ModelSpec& spec)
      : up_(list, "residual.up", spec.hidden, spec.own("model.residual")),
        gate_(list, "residual.gate", spec.hidden, spec.own("model.residual")),
        down_(list, "residual.down", spec.own("model.residual"), spec.hidden) {}

  Tensor operator()(Tensor states, Tensor items) const {
    const Tensor sum = items.cols() == states.cols() ? add(states, scale(items, 2)) : states;
    const Tensor values = up_(sum);
    return add(sum, down_(dropout(gated(values, gate_(sum)))));
  }

 private:
  LinearLayer up_;
  LinearLayer gate_;
  LinearLayer down_;
};

class Recommender final : public ExampleNetwork {
 public:
  Recommender(ParameterList& list, const Job& job, Sizes sizes)
      : cutoffs_(cutoffs_of(job)),
        eval_(job.eval),
        embedding_(ClassOutput::embedding(list, sizes.inputs, job.model, usual_bound(job.model.embedding))),
        gru_(list, "gru", {job.model.embedding, job.model.hidden, job.model.layers}, job.model),
        residual_(job.model.own("model.residual") > 0 ? std::optional(Residual(list, job.model))
                                                      : std::nullopt),
        output_(list, job, job.model.hidden, sizes.classes, usual_bound(job.model.hidden)) {}

  Tensor features(Tape& tape, const ExampleBatch& batch) const override {
    return unpad(states(tape, batch), batch.inputs);
  }

  const ClassOutput& output() const override { return output_; }

  Stages evaluate(Evaluator& evaluator, const ExampleBatch& batch, Score& score) const override {
    const ConstMatrix kept = evaluator.keep(features(evaluator.begin(), batch));
    co_await evaluator.run();
    co_await score_ranks(evaluator, output_, cutoffs_, batch, kept, eval_, score);
  }

  std::vector<Answer> answer(Evaluator& evaluator, const ExampleBatch& batch,
                             const LineOptions& options) const override {
    const Ragged& sessions = batch.inputs;
    std::vector<Index> last_rows(sessions.lanes());
    for (Index lane = 0; lane < sessions.lanes(); ++lane)
      last_rows[lane] = (sessions.lengths[lane] - 1) * sessions.lanes() + lane;
    const Index top = options.top.value_or(kItemsShown);
    std::vector<Answer> answers =
        ranked_answers(evaluator, states(evaluator.begin(), batch, last_rows),
                       {top + (options.exclude_seen ? sessions.steps : 0), kFirstItem});
    for (Index lane = 0; lane < sessions.lanes(); ++lane) {
      const Tokens session = batch.examples[lane].input;
      Answer& one = answers[lane];
      if (std::ranges::max(session) < kFirstItem) one = most_popular(lexicon(), top);
      if (options.exclude_seen) {
        const std::unordered_set<TokenId> seen(session.begin(), session.end());
        std::erase_if(one.ranked,
                      [&](const auto& item) { return seen.contains(lexicon().inputs.find(item.first)); });
        one.ranked.resize(std::min(std::ssize(one.ranked), top));
      }
      for (const auto& item : one.ranked) append_cell(one.text, item.first);
    }
    return answers;
  }

 private:
  // Of those rows of the padded sequence, or else of all.
  Tensor states(Tape& tape, const ExampleBatch& batch, Ids rows = {}) const {
    const auto wanted = [&](Tensor all) { return rows.empty() ? all : take_rows(all, rows); };
    const Tensor items = dropout(pad(embedding_(tape, batch.input_ids), batch.inputs));
    const Tensor read = wanted(gru_.over_tokens(items, batch.inputs));
    return dropout(residual_ ? (*residual_)(read, wanted(items)) : read);
  }

  std::vector<Index> cutoffs_;
  EvalSpec eval_;
  Embedding embedding_;
  GruLayers gru_;
  std::optional<Residual> residual_;
  ClassOutput output_;
};

}  // namespace

std::unique_ptr<ExampleNetwork> make_network(ParameterList& list, const Job& job, Sizes sizes) {
  return std::make_unique<Recommender>(list, job, sizes);
}

}  // namespace congru::recommender
