#include "job/doubts.h"

#include "base/error.h"

namespace congru {

std::string Accepted::names(std::string_view quote, std::string_view separator) const {
  std::string text;
  for (std::size_t at = 0; at < kDoubtNames.size(); ++at) {
    if (doubts_[at])
      text += fmt::format("{0}{1}{2}{1}", text.empty() ? "" : separator, quote, kDoubtNames.at(at));
  }
  return text;
}

std::string Accepted::spell() const { return doubts_.all() ? R"("all")" : "[" + names("\"", ", ") + "]"; }

void Accepted::raise(Doubt doubt, std::string_view cause_and_fix) const {
  if (has(doubt)) return;
  Accepted more = *this;
  more.add(doubt);
  throw UsageError("{}. If the data is right as it is, add --set data.accept={}", cause_and_fix,
                   more.names("", ","));
}

}  // namespace congru
