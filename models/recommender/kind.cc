// A recommender's keys, columns and figures.

#include "models/recommender/choices.h"
#include "models/recommender/network.h"
#include "models/recommender/scores.h"

namespace congru::recommender {
namespace {

KindRules kind_rules() {
  const ColumnRoles columns{
      {.key = "session",
       .usual_names = {"sessionid", "session", "sessionkey", "usersession", "sid", "visitid", "visit"},
       .other_names = {"userid", "user", "uid", "visitorid", "customerid", "customer", "basketid", "orderid"},
       .recurs = true,
       .joins = true},
      {.key = "item",
       .usual_names = {"itemid", "item", "itemkey", "iid"},
       .other_names = {"productid", "product", "sku", "asin", "aid", "articleid", "movieid", "trackid",
                       "songid", "videoid", "page", "pageid", "url"},
       .recurs = true},
      {.key = "time",
       .usual_names = {"timestamp", "datetime", "eventtime", "eventtimestamp", "unixtime", "createdat"},
       .other_names = {"time", "ts", "timeframe"},
       .required = false,
       .joins = true},
      {.key = "date", .usual_names = {"date"}, .other_names = {"eventdate"}, .required = false}};
  return {
      .name = "recommender",
      .data = {.examples = ExampleForm::kSession,
               .unit = "session",
               .columns = columns,
               .input_count = std::ssize(columns)},
      .chosen_keys = usual_keys_and(
          {"model.tied", "model.residual", "model.samples", "train.weight_decay", "train.keep"}),
      .own_keys = {{"model.residual", 0, 0}},
      .fixed_keys = {{"model.bidirectional", "false", "which would otherwise read what it is to predict"}}};
}

class RecommenderKind final : public ExampleKind {
 public:
  RecommenderKind() : ExampleKind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }
  std::vector<std::string_view> options() const override { return {"top", "exclude-seen"}; }
  std::vector<std::string_view> evaluation_options() const override { return {"at", "last", "exclude-seen"}; }

  std::vector<Figure> figures(const Job& job, const Score& score) const override {
    const std::vector<Index> cutoffs = cutoffs_of(job);
    const auto predictions = static_cast<double>(score.tokens);
    std::vector<Figure> all;
    for (Index at = 0; at < std::ssize(cutoffs); ++at) {
      all.push_back(
          {fmt::format("recall_at_{}", cutoffs[at]), score.tally(at * kTallies + kHits) / predictions});
      all.push_back({fmt::format("mrr_at_{}", cutoffs[at]),
                     score.tally(at * kTallies + kReciprocalRanks) / predictions});
      // The best score of a run of format 1 or 2 lacks it.
      if (at * kTallies + kGains >= std::ssize(score.tallies)) continue;
      all.push_back(
          {fmt::format("ndcg_at_{}", cutoffs[at]), score.tally(at * kTallies + kGains) / predictions});
    }
    return all;
  }

 private:
  std::unique_ptr<ExampleNetwork> network(ParameterList& list, const Job& job, Sizes sizes) const override {
    return make_network(list, job, sizes);
  }
};

}  // namespace

std::unique_ptr<Kind> make_kind() { return std::make_unique<RecommenderKind>(); }

}  // namespace congru::recommender
