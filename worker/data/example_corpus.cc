#include "worker/data/example_corpus.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "worker/data/example_reader.h"
#include "worker/data/tokenizer.h"

namespace congru {
namespace {

const char* unit_of(ExampleForm form) {
  return std::array{"text", "session", "pair"}.at(static_cast<std::size_t>(form));
}

// Ids by rank are known only after the last example, so a first pass numbers tokens as they come.
class FirstPass {
 public:
  FirstPass(ExampleReader& reader, Split split, const Path& token_folder)
      : stem_(token_folder / fmt::format("unranked-{}", name_of(split))) {
    ExampleWriter out(stem_);
    reader.read(split, out);
    out.finish();
    examples_.emplace(stem_);
  }
  FirstPass(const FirstPass&) = delete;
  ~FirstPass() { Examples::remove(stem_); }

  Range all() const { return {0, examples_->size()}; }

  template <class Visit>
  void each(Range range, const Visit& visit) const {
    constexpr Index kExamplesHeld = 1 << 16;
    for (Index number = range.first; number < range.end(); ++number) {
      visit((*examples_)[number]);
      if ((number + 1) % kExamplesHeld == 0) examples_->drop_pages();
    }
  }

 private:
  Path stem_;
  std::optional<Examples> examples_;
};

// Writes splits under the final ids, and says what there is to say about each.
class SecondPass {
 public:
  SecondPass(ExampleForm form, const Lexicon& seen, const Lexicon& lexicon, Path token_folder, Corpus& corpus)
      : form_(form),
        seen_(seen),
        lexicon_(lexicon),
        token_folder_(std::move(token_folder)),
        corpus_(corpus),
        inputs_(lexicon.inputs.find_all(seen.inputs)) {
    if (seen.own_classes) targets_ = lexicon.classes().find_all(*seen.own_classes, kUnseen);
    corpus.unit = unit_of(form);
    if (form == ExampleForm::kPair) write_blanks();
  }

  // Returns the checksum.
  std::string write(const FirstPass& from, Range range, Split split) {
    ExampleWriter out(examples_stem(token_folder_, split));
    std::vector<TokenId> input;
    std::vector<TokenId> target;
    std::map<TokenId, Index> unseen_labels;
    Index tokens = 0;
    Index unknown = 0;
    from.each(range, [&](Example example) {
      input.clear();
      target.clear();
      for (const TokenId id : example.input) input.push_back(inputs_[id]);
      for (const TokenId id : example.target) target.push_back(targets_[id]);
      if (form_ == ExampleForm::kLabelledText && target[0] == kUnseen) ++unseen_labels[example.target[0]];
      tokens += std::ssize(input);
      unknown += std::ranges::count(input, kUnknown);
      out.add({input, target});
    });
    std::string checksum = out.finish();
    corpus_[split].size = range.count;
    corpus_.check_unknown(split, unknown, tokens);
    report(unseen_labels, split);
    if (split != Split::kTrain) measure_evaluation(split);
    return checksum;
  }

 private:
  void write_blanks() const {
    ArrayWriter<TokenId> blanks(blanks_file(token_folder_));
    Splitter words({}, "the vocabulary");
    for (TokenId id = 0; id < lexicon_.classes().size(); ++id) {
      bool blank = true;
      words.split(lexicon_.classes().token(id), 1, [&](std::string_view /*word*/) { blank = false; });
      if (blank) blanks.push_back(id);
    }
    blanks.finish();
  }

  void report(const std::map<TokenId, Index>& unseen_labels, Split split) {
    std::vector<std::string> names;
    Index texts = 0;
    for (const auto& [id, count] : unseen_labels) {
      names.push_back(excerpt(seen_.classes().token(id)));
      texts += count;
    }
    if (texts == 0) return;
    if (texts == corpus_[split].size) {
      throw UsageError(
          "no label of the {} data occurs in training, where the first is {}: it has {}; spell the labels "
          "alike or, if the rows are sorted by label and some are held out, shuffle them",
          name_of(split), excerpt(lexicon_.classes().token(0)), listed(names));
    }
    corpus_.remarks.warnings.push_back(fmt::format(
        "{}: training never saw the label{} {}, so {} will count as wrong and stay out of the loss",
        name_of(split), names.size() > 1 ? "s" : "", listed(names), counted(texts, "text")));
  }

  void measure_evaluation(Split split) {
    const Examples written(examples_stem(token_folder_, split));
    const LengthGroups groups(all_posed(form_, written));
    corpus_[split] = {written.size(), groups.size(), groups.padded_tokens(), groups.longest()};
  }

  ExampleForm form_;
  const Lexicon& seen_;
  const Lexicon& lexicon_;
  Path token_folder_;
  Corpus& corpus_;
  std::vector<TokenId> inputs_;
  std::vector<TokenId> targets_;
};

void check_labels(const Vocabulary& labels, const DataSpec& data, Remarks& remarks) {
  if (labels.size() == 1) {
    throw UsageError(
        "{}: every text to train on has the label {}; check the label's column, which --set "
        "data.columns.label=NAME chooses",
        data.train.front(), excerpt(labels.token(0)));
  }
  std::map<std::string, Index> by_letters;
  for (Index id = 0; id < labels.size(); ++id) {
    std::string small = folded(labels.token(id));
    if (small.ends_with('.')) small.pop_back();
    if (const auto [other, added] = by_letters.emplace(small, id); !added) {
      return remarks.warnings.push_back(
          fmt::format("{} and {} are two labels; spell them alike if they are one",
                      excerpt(labels.token(other->second)), excerpt(labels.token(id))));
    }
  }
}

void rank_tokens(ExampleForm form, const DataSpec& data, const Lexicon& seen, const FirstPass& examples,
                 Range training, Corpus& corpus) {
  std::vector<Index> inputs(seen.inputs.size());
  std::vector<Index> targets(seen.own_classes ? seen.own_classes->size() : 0);
  examples.each(training, [&](Example example) {
    for (const TokenId id : example.input) ++inputs[id];
    for (const TokenId id : example.target) ++targets[id];
  });
  Lexicon& lexicon = corpus.lexicon;
  lexicon.inputs = ranked_or_refused(seen.inputs, inputs, data);
  if (form == ExampleForm::kPair) lexicon.own_classes = ranked_or_refused(seen.classes(), targets, data);
  if (form == ExampleForm::kLabelledText) {
    lexicon.own_classes = Vocabulary::ranked_labels(seen.classes(), targets);
    check_labels(lexicon.classes(), data, corpus.remarks);
  }
  const std::vector<Index>& counts = seen.own_classes ? targets : inputs;
  corpus.counts.resize(lexicon.classes().size());
  for (Index id = 0; id < std::ssize(counts); ++id)
    corpus.counts[lexicon.classes().find(seen.classes().token(id))] += counts[id];
}

void measure_training(ExampleForm form, const FirstPass& examples, Range training, Index length,
                      Corpus& corpus) {
  Index cut = 0;
  Index longest = 0;
  examples.each(training, [&](Example stored) {
    const Example whole = posed(form, stored);
    const Index own = std::max(std::ssize(whole.input), std::ssize(whole.target));
    cut += own > length ? 1 : 0;
    longest = std::max(longest, own);
  });
  corpus[Split::kTrain].longest = std::min(longest, length);
  if (cut == 0) return;
  const bool session = form == ExampleForm::kSession;
  corpus.remarks.notes.push_back(fmt::format(
      "train: cut {} short, to the {} {} (train.length)", counted(cut, unit_of(form)),
      session ? "last" : "first", session ? counted(length + 1, "item") : counted(length, "token")));
}

}  // namespace

Path blanks_file(const Path& token_folder) { return token_folder / "blanks"; }

Corpus scan_examples(ExampleForm form, const Job& job, const Path& token_folder) {
  Corpus corpus;
  ExampleReader reader(form, job.data, corpus.remarks);
  const FirstPass train(reader, Split::kTrain, token_folder);
  const FirstPass valid(reader, Split::kValid, token_folder);
  const FirstPass test(reader, Split::kTest, token_folder);
  const Index held = held_out(job.data, train.all().count, unit_of(form));
  const Range training{0, train.all().count - held};
  const Lexicon& seen = reader.seen();
  rank_tokens(form, job.data, seen, train, training, corpus);
  measure_training(form, train, training, job.train.length, corpus);

  SecondPass pass(form, seen, corpus.lexicon, token_folder, corpus);
  corpus.seal(token_folder, {pass.write(train, training, Split::kTrain),
                             held > 0 ? pass.write(train, {training.end(), held}, Split::kValid)
                                      : pass.write(valid, valid.all(), Split::kValid),
                             pass.write(test, test.all(), Split::kTest)});
  // Both lexicons with their growth, the counts, the ranking, and the renumberings.
  corpus.scan_bytes = reader.bytes_held() + 3 * (seen.inputs.bytes_held() + seen.classes().bytes_held()) +
                      56 * (seen.inputs.size() + seen.classes().size());
  return corpus;
}

Corpus encode_examples(ExampleForm form, const DataSpec& data, const Lexicon& lexicon,
                       const Path& token_folder) {
  Corpus corpus;
  ExampleReader reader(form, data, corpus.remarks);
  const FirstPass test(reader, Split::kTest, token_folder);
  SecondPass(form, reader.seen(), lexicon, token_folder, corpus).write(test, test.all(), Split::kTest);
  return corpus;
}

}  // namespace congru
