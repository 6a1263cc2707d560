#include "job/vectors_file.h"

#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

constexpr std::string_view kBlanks = " \t\r";
constexpr Index kWidestVector = 65536;

// Takes it off `text`, with the blanks after it.
std::string_view take_last_field(std::string_view& text) {
  const auto is_blank = [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; };
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  std::size_t start = text.size();
  while (start > 0 && !is_blank(text[start - 1])) --start;
  const std::string_view field = text.substr(start);
  text.remove_suffix(field.size());
  return field;
}

template <class Number>
std::optional<Number> number_in_field(std::string_view field) {
  Number number{};
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), number);
  return error == std::errc{} && end == field.data() + field.size() ? std::optional(number) : std::nullopt;
}

bool is_blank(std::string_view text) { return text.find_first_not_of(kBlanks) == std::string_view::npos; }

}  // namespace

VectorsFile::VectorsFile(const Path& path) : lines_(path, "utf-8") {
  if (!next_filled_line()) throw UsageError("{} is empty; name a file of vectors", lines_.name());
  std::string_view rest = lines_.line();
  const std::optional<Index> width = number_in_field<Index>(take_last_field(rest));
  const std::optional<Index> count = number_in_field<Index>(take_last_field(rest));
  line_is_unread_ = !(width && count && is_blank(rest));
  if (line_is_unread_) {
    for (rest = lines_.line(); number_in_field<double>(take_last_field(rest)) && !is_blank(rest);) ++width_;
  } else {
    width_ = *width;
    promised_ = *count;
  }
  if (width_ < 1 || width_ > kWidestVector) refuse_line();
}

bool VectorsFile::next_filled_line() {
  try {
    while (lines_.next()) {
      if (!is_blank(lines_.line())) return true;
    }
    return false;
  } catch (const UsageError& error) {
    const std::string_view cause = error.what();
    throw UsageError("{}; model.vectors takes text in UTF-8. {}", cause.substr(0, cause.rfind("; ")),
                     count_ > 0 ? "The vectors before it are text, so correct the line, or drop all bad "
                                  "bytes with: iconv -c -f utf-8 -t utf-8 FILE"
                                : "Unzip an archive, take fastText's .vec file and not its .bin, or save "
                                  "word2vec's vectors with binary=False");
  }
}

bool VectorsFile::next() {
  if (!std::exchange(line_is_unread_, false) && !next_filled_line()) {
    if (count_ >= promised_) return false;
    throw UsageError("{} has {}, but its first line promises {}; copy it again, or delete that line",
                     lines_.name(), counted(count_, "vector"), with_separators(promised_));
  }
  std::string_view rest = lines_.line();
  for (Index field = 0; field < width_; ++field) take_last_field(rest);
  numbers_ = std::string_view(lines_.line()).substr(rest.size());
  if (is_blank(rest)) refuse_line();
  word_ = rest.substr(0, rest.find_last_not_of(kBlanks) + 1);
  word_.remove_prefix(word_.find_first_not_of(kBlanks));
  // A word such as "at 5" is rare. One that ends in a fraction is a line with too many numbers.
  const std::string_view last = take_last_field(rest);
  if (!is_blank(rest) && number_in_field<double>(last) && !number_in_field<Index>(last)) refuse_line();
  ++count_;
  return true;
}

void VectorsFile::read(std::span<float> values) const {
  std::string_view rest = numbers_;
  for (Index at = width_ - 1; at >= 0; --at) {
    values[at] = static_cast<float>(number_in_field<double>(take_last_field(rest)).value_or(NAN));
    if (!std::isfinite(values[at])) refuse_line();
  }
}

void VectorsFile::refuse_line() const {
  throw UsageError(
      "{}:{}: {} is not a word and {} finite numbers, with spaces between them and decimal points; correct "
      "the line, or name vectors in the text format of GloVe, word2vec or fastText",
      lines_.name(), lines_.number(), excerpt(lines_.line()), width_ > 0 ? std::to_string(width_) : "its");
}

}  // namespace congru
