#include "data/tables/csv_parser.h"

#include <csv.h>
#include <new>
#include <utility>

#include "base/line_reader.h"

namespace congru {
namespace {

constexpr unsigned char kLenient = CSV_REPALL_NL;
constexpr unsigned char kStrict = CSV_REPALL_NL | CSV_STRICT;

void destroy(csv_parser* parser) {
  csv_free(parser);
  delete parser;
}

}  // namespace

CsvParser::CsvParser(char separator, bool quoting, Blanks blanks)
    : parser_(new csv_parser{}, destroy), blanks_(blanks) {
  constexpr std::size_t kGrowthBytes = 1 << 14;
  csv_init(parser_.get(), kStrict);
  csv_set_blk_size(parser_.get(), kGrowthBytes);
  csv_set_delim(parser_.get(), static_cast<unsigned char>(separator));
  // A carriage return that is left inside a line is white space.
  csv_set_term_func(parser_.get(), [](unsigned char byte) { return byte == '\n' ? 1 : 0; });
  csv_set_space_func(parser_.get(),
                     [](unsigned char byte) { return byte == ' ' || byte == '\t' || byte == '\r' ? 1 : 0; });
  if (blanks == Blanks::kKeep) csv_set_space_func(parser_.get(), [](unsigned char /*byte*/) { return 0; });
  // No text holds a zero byte.
  if (!quoting) csv_set_quote(parser_.get(), 0);
}

std::size_t CsvParser::parse(std::string_view text) {
  const auto on_cell = [](void* bytes, std::size_t size, void* context) {
    auto& self = *static_cast<CsvParser*>(context);
    if (self.count_ == self.cells_.size()) self.cells_.emplace_back();
    const std::string_view cell(static_cast<const char*>(bytes), size);
    self.cells_[self.count_++] = self.blanks_ == Blanks::kKeep ? cell : stripped(cell);
  };
  const auto on_row = [](int /*ending*/, void* context) {
    static_cast<CsvParser*>(context)->row_ended_ = true;
  };
  const std::size_t taken = csv_parse(parser_.get(), text.data(), text.size(), on_cell, on_row, this);
  if (taken < text.size() && csv_error(parser_.get()) != CSV_EPARSE) throw std::bad_alloc();
  return taken;
}

// libcsv's lenient mode would also let a broken quoted cell swallow the rows after it, so only the bare
// quotes themselves are read in that mode.
CsvParser::State CsvParser::feed(std::string_view line) {
  if (std::exchange(row_ended_, false)) count_ = 0;
  for (line.remove_prefix(parse(line)); !line.empty(); line.remove_prefix(parse(line))) {
    if (parser_->quoted != 0) return State::kBroken;
    saw_bare_quote_ = true;
    csv_set_opts(parser_.get(), kLenient);
    line.remove_prefix(parse(line.substr(0, 1)));
    csv_set_opts(parser_.get(), kStrict);
  }
  parse("\n");
  return row_ended_ ? State::kRow : State::kOpen;
}

std::vector<std::string> cells_of(std::string_view line, char separator) {
  CsvParser parser(separator, true);
  if (parser.feed(line) == CsvParser::State::kBroken) {
    parser = CsvParser(separator, false);
    parser.feed(line);
  }
  return {parser.cells().begin(), parser.cells().end()};
}

}  // namespace congru
