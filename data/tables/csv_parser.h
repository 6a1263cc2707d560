#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct csv_parser;

namespace congru {

// Turns lines into rows, through libcsv. A quote inside a cell that does not begin with one is text.
class CsvParser {
 public:
  enum class State {
    kRow,     // `cells` holds it.
    kOpen,    // A quoted cell goes on in the next line.
    kBroken,  // Text follows a cell's closing quote. The parser is of no more use.
  };

  enum class Blanks : bool { kStrip, kKeep };  // At the ends of cells.

  // Without `quoting`, every quote is text.
  CsvParser(char separator, bool quoting, Blanks blanks = Blanks::kStrip);

  State feed(std::string_view line);
  std::span<const std::string> cells() const { return std::span(cells_).first(count_); }
  bool saw_bare_quote() const { return saw_bare_quote_; }

 private:
  std::size_t parse(std::string_view text);

  std::unique_ptr<csv_parser, void (*)(csv_parser*)> parser_;
  Blanks blanks_;
  std::vector<std::string> cells_;
  std::size_t count_ = 0;
  bool row_ended_ = false;
  bool saw_bare_quote_ = false;
};

// Of one line, whatever its quotes.
std::vector<std::string> cells_of(std::string_view line, char separator);

}  // namespace congru
