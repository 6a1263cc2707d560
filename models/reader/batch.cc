#include "models/reader/batch.h"

namespace congru::reader {

void Batch::arrange(std::span<const Spelling> spellings, Padding padding) {
  const Index count = std::ssize(examples);
  passages.assign(count, padding, [this](Index lane) { return examples[lane].input; });
  questions.assign(count, padding, [this](Index lane) { return examples[lane].target.subspan(kQuestion); });
  firsts.clear();
  lasts.clear();
  for (const Example& example : examples) {
    firsts.push_back(example.target[kFirstWord]);
    lasts.push_back(example.target[kLastWord]);
  }
  list_ = passages.ids;
  list_.insert(list_.end(), questions.ids.begin(), questions.ids.end());
  all_.build(list_);
  // The words that pad the list repeat some of its own, and no text has them. So they touch no other row.
  const Ids distinct = all_.distinct();
  const Index words = padded_size(std::ssize(distinct), padding);
  const auto spelling_at = [&](Index place) -> const Spelling& {
    return spellings[distinct[place % std::ssize(distinct)]];
  };
  letters.assign(words, padding, [&](Index place) {
    return Tokens(spelling_at(place).letters).first(spelling_at(place).letter_count);
  });
  letter_ids.build(letters.ids);
  list_.clear();
  for (Index place = 0; place < words; ++place) list_.push_back(spelling_at(place).word);
  word_ids.build(list_);
  lay_out(passages, all_.places().first(passages.ids.size()), questions, spellings);
  lay_out(questions, all_.places().last(questions.ids.size()), passages, spellings);
}

void Batch::lay_out(Texts& own, Ids places, const Texts& other, std::span<const Spelling> spellings) {
  own.places.assign(own.padded_rows(), 0);
  own.flags.assign(kFlags * own.padded_rows(), 0);
  last_seen_.resize(spellings.size());
  for (Index lane = 0, token = 0, other_token = 0; lane < own.lanes(); ++lane) {
    ++texts_seen_;
    for (const Index end = other_token + other.lengths[lane]; other_token < end; ++other_token) {
      const Index number = other.ids[other_token];
      last_seen_[number][0] = last_seen_[spellings[number].any_case][1] = texts_seen_;
    }
    for (const Index end = token + own.lengths[lane]; token < end; ++token) {
      const Index number = own.ids[token];
      const Index row = own.rows[token];
      own.places[row] = places[token];
      own.flags[kFlags * row] = last_seen_[number][0] == texts_seen_ ? 1 : 0;
      own.flags[kFlags * row + 1] = last_seen_[spellings[number].any_case][1] == texts_seen_ ? 1 : 0;
    }
  }
  own.place_ids.build(own.places);
}

}  // namespace congru::reader
