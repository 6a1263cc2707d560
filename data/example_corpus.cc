#include "data/example_corpus.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/earlier_examples.h"
#include "data/example_reader.h"
#include "data/holdout.h"
#include "data/labels.h"
#include "data/pretrained.h"
#include "data/training_summary.h"

namespace congru {
namespace {

// Ids by rank are known only after the last example, so a first pass numbers tokens as they come.
class FirstPass {
 public:
  // `scored` says that some of its examples may be evaluated.
  FirstPass(ExampleForm form, ExampleReader& reader, Split split, bool scored, const Path& token_folder)
      : stem_(token_folder / fmt::format("unranked-{}", name_of(split))) {
    ExampleWriter out(stem_);
    std::optional<ReferenceWriter> references;
    if (scored && form == ExampleForm::kPair) references.emplace(stem_);
    reader.read(split, out, references ? &*references : nullptr);
    out.finish();
    examples_.emplace(stem_);
    held_.resize(examples_->size());
    if (!references) return;
    references->finish();
    references_.emplace(stem_);
  }
  FirstPass(const FirstPass&) = delete;
  ~FirstPass() { Examples::remove(stem_); }

  const Examples& examples() const { return examples_.value(); }
  std::string_view reference(Index number) const { return references_.value()[number]; }

  void hold_out(std::vector<bool> held) { held_ = std::move(held); }
  // Visits those that are held out, or the others.
  template <class Visit>
  void each(bool held, const Visit& visit) const {
    examples().each([&](Index number, Example example) {
      if (held_[number] == held) visit(number, example);
    });
  }

 private:
  Path stem_;
  std::optional<Examples> examples_;
  std::optional<References> references_;
  std::vector<bool> held_;
};

// Writes splits under the final ids, and says what there is to say about each.
class SecondPass {
 public:
  SecondPass(const Job& job, const Lexicon& seen, const Lexicon& lexicon, Path token_folder, Corpus& corpus)
      : job_(job),
        form_(job.data.form.examples),
        seen_(seen),
        lexicon_(lexicon),
        token_folder_(std::move(token_folder)),
        corpus_(corpus),
        inputs_(lexicon.inputs.find_all(seen.inputs)) {
    if (seen.own_classes) targets_ = lexicon.classes().find_all(*seen.own_classes, kUnseen);
    corpus.unit = job.data.form.unit;
  }

  // Returns the checksum.
  std::string write(const FirstPass& from, bool held, Split split) {
    ExampleWriter out(examples_stem(token_folder_, split));
    std::optional<ReferenceWriter> references;
    if (form_ == ExampleForm::kPair && split != Split::kTrain)
      references.emplace(examples_stem(token_folder_, split));
    std::vector<TokenId> input;
    std::vector<TokenId> target;
    std::map<TokenId, Index> unseen_labels;
    const bool in_windows =
        split == Split::kTrain && form_ == ExampleForm::kSession && job_.data.history == History::kAll;
    Index tokens = 0;
    Index unknown = 0;
    from.each(held, [&](Index number, Example example) {
      input.clear();
      target.clear();
      for (const TokenId id : example.input) input.push_back(inputs_[id]);
      for (const TokenId id : example.target) target.push_back(targets_[id]);
      if (const auto unseen = std::ranges::find(target, kUnseen);
          form_ == ExampleForm::kLabelledText && unseen != target.end())
        ++unseen_labels[example.target[unseen - target.begin()]];
      tokens += std::ssize(input) - (form_ == ExampleForm::kSession ? 0 : 1);
      unknown += std::ranges::count_if(input, [&](TokenId id) { return lexicon_.is_unknown_input(id); });
      out.add({input, target});
      // `posed` takes a session's end. What lies before that becomes examples of its own.
      for (Index end = std::ssize(input) - job_.train.length; in_windows && end > 1;
           end -= job_.train.length) {
        out.add({Tokens(input).first(end).last(std::min(end, job_.train.length + 1))});
        ++corpus_[split].windows;
      }
      if (references) references->add(from.reference(number));
    });
    if (split == Split::kTrain && job_.data.replay > 0) replay(out);
    if (references) references->finish();
    std::string checksum = out.finish();
    corpus_[split].size = out.size() - corpus_[split].windows;
    corpus_.check_unknown(job_.data, split, unknown, tokens);
    report(unseen_labels, split);
    if (split != Split::kTrain)
      corpus_[split] = measure_evaluation(form_, examples_stem(token_folder_, split));
    return checksum;
  }

 private:
  // The earlier run's tokens and labels have kept their ids, so its examples can be copied.
  void replay(ExampleWriter& out) {
    const RunFiles earlier(job_.model.from);
    const auto refuse = [&](std::string_view fault) {
      return UsageError(
          "data.replay needs the earlier run's texts, but {} is {}; restore it, or set data.replay = 0",
          earlier.tokens().string(), fault);
    };
    if (!can_replay(earlier)) throw refuse("missing");
    const Index before = out.size();
    Examples(examples_stem(earlier.tokens(), Split::kTrain)).each([&](Index /*number*/, Example text) {
      const auto is_beyond = [&](TokenId id) { return id >= lexicon_.inputs.size(); };
      if (text.target.size() != 1 || text.target[0] >= corpus_.counts.size() ||
          std::ranges::any_of(text.input, is_beyond))
        throw refuse("of another run");
      if (corpus_.counts[text.target[0]] >= job_.data.replay) return;
      ++corpus_.counts[text.target[0]];
      out.add(text);
    });
    corpus_.remarks.notes.push_back(fmt::format(
        "train: added {} of the earlier run, so that the model does not forget its labels (data.replay)",
        counted(out.size() - before, "text")));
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
          "no label of the {0} data occurs in training: the training data has labels such as {1}, but the "
          "{0} data has {2}. Check the label's column, and that both spell the labels alike{3}",
          name_of(split), excerpt(lexicon_.classes().token(0)), listed(names),
          job_.data.holdout_rows == HoldoutRows::kLast ? R"(, or set data.holdout_rows = "spread")" : "");
    }
    corpus_.remarks.warnings.push_back(fmt::format(
        "{}: training never saw the label{} {}, so {} will count as wrong and stay out of the loss",
        name_of(split), names.size() > 1 ? "s" : "", listed(names), counted(texts, "text")));
  }

  const Job& job_;
  ExampleForm form_;
  const Lexicon& seen_;
  const Lexicon& lexicon_;
  Path token_folder_;
  Corpus& corpus_;
  std::vector<TokenId> inputs_;
  std::vector<TokenId> targets_;
};

std::vector<bool> choose_holdout(const Job& job, const FirstPass& train, const Vocabulary& tokens) {
  const Index wanted = held_out(job.data, train.examples().size(), job.data.form.unit);
  std::vector<bool> held =
      choose_held_out(job.data, train.examples(), wanted,
                      wanted > 0 ? trained_on_earlier(job, train.examples(), tokens) : std::vector<bool>{});
  if (wanted > 0 && std::ranges::count(held, true) == 0) {
    throw UsageError(
        "{0}: no {1} can be held out for validation, since each has too many repeats, or a label or an item "
        "that no other has{2}; set data.holdout = 0",
        job.data.train.front(), job.data.form.unit,
        job.model.from.empty() ? "" : ", or the earlier run has trained on it");
  }
  return held;
}

// Returns what is held out.
std::vector<bool> count_training_words(const Job& job, const Path& token_folder, TokenCounter& inputs,
                                       TokenCounter& targets) {
  Remarks made_again_later;
  ExampleReader reader(job, Lexicon::empty(job.data.form), token_folder, made_again_later);
  FirstPass train(job.data.form.examples, reader, Split::kTrain, false, token_folder);
  std::vector<bool> held = choose_holdout(job, train, reader.seen().inputs);
  train.hold_out(held);
  inputs.seen = reader.seen().inputs;
  targets.seen = reader.seen().classes();
  for (TokenCounter* side : {&inputs, &targets}) side->counts.resize(side->seen.size());
  train.each(false, [&](Index /*number*/, Example example) {
    for (const TokenId id : example.input) ++inputs.counts[id];
    for (const TokenId id : example.target) ++targets.counts[id];
  });
  inputs.counts[kEndOfLine] = 0;
  if (job.data.form.is(ExampleForm::kPair)) targets.counts[kEndOfLine] = 0;
  return held;
}

// That two people have the same short session is no leak.
void check_overlaps(const DataSpec& data, const FirstPass& train, const FirstPass& valid,
                    const FirstPass& test, Remarks& remarks) {
  if (data.form.is(ExampleForm::kSession) || (data.valid.empty() && data.test.empty())) return;
  const std::vector<HoldoutKey> trained = keys_of_inputs(data, train.examples());
  check_overlap(data, trained, keys_of_inputs(data, valid.examples()), Split::kValid, data.form.unit,
                remarks);
  check_overlap(data, trained, keys_of_inputs(data, test.examples()), Split::kTest, data.form.unit, remarks);
}

void note_items_only_held_out(const Lexicon& seen, const FirstPass& train, std::span<const Index> counts,
                              Remarks& remarks) {
  std::vector<bool> lost(seen.inputs.size());
  train.each(true, [&](Index /*number*/, Example session) {
    for (const TokenId id : session.input) lost[id] = counts[id] == 0;
  });
  if (const Index items = std::ranges::count(lost, true); items > 0) {
    remarks.notes.push_back(fmt::format(
        "the held-out sessions have every event of {}, which the model will not learn (data.holdout_rows)",
        counted(items, "item")));
  }
}

// Completes the lexicon, and counts the classes. It returns the checksum of any pretrained vectors.
std::string rank_tokens(const Job& job, const Lexicon& seen, const FirstPass& train, const Path& token_folder,
                        Corpus& corpus) {
  std::vector<Index> inputs(seen.inputs.size());
  std::vector<Index> targets(seen.own_classes ? seen.own_classes->size() : 0);
  train.each(false, [&](Index /*number*/, Example example) {
    for (const TokenId id : example.input) ++inputs[id];
    for (const TokenId id : example.target) ++targets[id];
  });
  Lexicon& lexicon = corpus.lexicon;
  const ExampleForm form = job.data.form.examples;
  add_training_tokens(lexicon.inputs, seen.inputs, inputs, job.data);
  if (form == ExampleForm::kPair)
    add_training_tokens(lexicon.own_classes.value(), seen.classes(), targets, job.data);
  if (form == ExampleForm::kLabelledText) lexicon.own_classes.value().add_by_count(seen.classes(), targets);
  if (form == ExampleForm::kSession) note_items_only_held_out(seen, train, inputs, corpus.remarks);
  std::string vectors = add_pretrained_vectors(job, seen.inputs, inputs, token_folder, corpus);
  const std::vector<Index>& counts = seen.own_classes ? targets : inputs;
  corpus.counts.resize(lexicon.classes().size());
  for (Index id = 0; id < std::ssize(counts); ++id)
    corpus.counts[lexicon.classes().find(seen.classes().token(id))] += counts[id];
  return vectors;
}

}  // namespace

Corpus::Part measure_evaluation(ExampleForm form, const Path& stem) {
  const Examples written(stem);
  const LengthGroups groups(all_posed(form, written));
  return {written.size(), groups.size(), groups.padded_tokens(), groups.longest()};
}

bool can_replay(const RunFiles& folder) {
  return Examples::exist(examples_stem(folder.tokens(), Split::kTrain));
}

Corpus scan_examples(const Job& job, const Path& token_folder) {
  const ExampleForm form = job.data.form.examples;
  // Subwords are learnt from whole words, so a pass in whole words decides what is held out.
  std::optional<std::vector<bool>> held;
  Corpus corpus{starting_lexicon(job, [&](TokenCounter& inputs, TokenCounter& targets) {
    held = count_training_words(job, token_folder, inputs, targets);
  })};
  ExampleReader reader(job, corpus.lexicon, token_folder, corpus.remarks);
  FirstPass train(form, reader, Split::kTrain, job.data.holdout > 0, token_folder);
  const FirstPass valid(form, reader, Split::kValid, true, token_folder);
  const FirstPass test(form, reader, Split::kTest, true, token_folder);
  reader.finish(corpus.lexicon.inputs);
  train.hold_out(held ? *held : choose_holdout(job, train, reader.seen().inputs));
  const bool holds_out = job.data.holdout > 0 && job.data.valid.empty();
  check_overlaps(job.data, train, valid, test, corpus.remarks);
  const Lexicon& seen = reader.seen();
  const std::string vectors = rank_tokens(job, seen, train, token_folder, corpus);

  SecondPass pass(job, seen, corpus.lexicon, token_folder, corpus);
  const std::string trained_on = pass.write(train, false, Split::kTrain);
  if (form == ExampleForm::kLabelledText) check_labels(job, corpus);
  summarize_training(job, token_folder, corpus);
  corpus.seal(token_folder, {trained_on, pass.write(holds_out ? train : valid, holds_out, Split::kValid),
                             pass.write(test, false, Split::kTest), vectors});
  // Both lexicons with their growth, the counts, the ranking, the renumberings, and the search for repeats.
  corpus.scan_bytes += reader.bytes_held() + 3 * (seen.inputs.bytes_held() + seen.classes().bytes_held()) +
                       56 * (seen.inputs.size() + seen.classes().size()) + 32 * train.examples().size();
  return corpus;
}

Corpus encode_examples(const Job& job, const Lexicon& lexicon, const Path& token_folder) {
  Corpus corpus;
  ExampleReader reader(job, lexicon, token_folder, corpus.remarks);
  const FirstPass test(job.data.form.examples, reader, Split::kTest, true, token_folder);
  reader.finish(lexicon.inputs);
  SecondPass(job, reader.seen(), lexicon, token_folder, corpus).write(test, false, Split::kTest);
  return corpus;
}

}  // namespace congru
