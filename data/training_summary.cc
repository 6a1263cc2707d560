#include "data/training_summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/wording.h"

namespace congru {
namespace {

std::vector<std::pair<TokenId, double>> most_popular(std::span<const Index> counts) {
  constexpr std::size_t kMostAskedFor = 10'000;
  std::vector<TokenId> ids(counts.size() - kEndOfLine - 1);
  std::iota(ids.begin(), ids.end(), kEndOfLine + 1);
  const auto end = ids.begin() + static_cast<Index>(std::min(ids.size(), kMostAskedFor));
  std::ranges::partial_sort(ids, end, {}, [&](TokenId id) { return std::pair(-counts[id], id); });
  const auto events = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  std::vector<std::pair<TokenId, double>> popular;
  for (const TokenId id : std::span(ids.begin(), end))
    popular.emplace_back(id, static_cast<double>(counts[id]) / events);
  return popular;
}

// A model learns that items do not come again only slowly, and a flag gives it at once.
void note_if_no_item_repeats(const Examples& sessions, Corpus& corpus) {
  constexpr Index kFewestSessions = 100;
  std::vector<Index> last_session(corpus.counts.size(), -1);
  bool repeats = false;
  sessions.each([&](Index number, Example session) {
    for (const TokenId id : session.input)
      repeats |= std::exchange(last_session[id], number) == number && id != kUnknown;
  });
  if (!repeats && sessions.size() >= kFewestSessions)
    corpus.remarks.notes.emplace_back(
        "no session has an item twice, so give --exclude-seen to `congru predict` and `congru eval`");
}

}  // namespace

void summarize_training(const Job& job, const Path& token_folder, Corpus& corpus) {
  const ExampleForm form = job.data.form.examples;
  const Examples examples(examples_stem(token_folder, Split::kTrain));
  const Index length = job.train.length;
  Lexicon& lexicon = corpus.lexicon;
  Index cut = 0;
  Index longest = 0;
  examples.each([&](Index /*number*/, Example stored) {
    const Example whole = posed(form, stored);
    const Index own = std::max(std::ssize(whole.input), std::ssize(whole.target));
    cut += own > length ? 1 : 0;
    longest = std::max(longest, own);
    // A limit that grows twice as fast as the source then fits every target, even after a shorter source.
    if (form == ExampleForm::kPair)
      lexicon.extra_length = std::max(lexicon.extra_length,
                                      std::min(std::ssize(whole.target), length) - std::ssize(whole.input));
  });
  corpus[Split::kTrain].longest = std::min(longest, length);
  const bool session = form == ExampleForm::kSession;
  if (cut > 0 && !(session && job.data.history == History::kAll)) {
    corpus.remarks.notes.push_back(fmt::format(
        "train: cut {} short, to the {} {} (train.length)", counted(cut, corpus.unit),
        session ? "last" : "first", session ? counted(length + 1, "item") : counted(length, "token")));
  }
  if (!session) return;
  lexicon.popular = most_popular(corpus.counts);
  note_if_no_item_repeats(examples, corpus);
}

}  // namespace congru
