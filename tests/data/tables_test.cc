#include <zlib.h>

#include "base/error.h"
#include "data/tables/table_reader.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

class Tables : public testing::Test {
 protected:
  Rows rows_in(const Path& path) {
    const std::vector<ColumnRole> roles{{"text", {"text"}, {"review", "title"}},
                                        {"label", {"label"}, {"class"}, true, true}};
    remarks.warnings.clear();
    TableReader table(path, data, roles);
    Rows rows;
    while (table.next()) rows.emplace_back(table.cell(0), table.filled_cell(1));
    table.report(remarks);
    return rows;
  }
  Rows rows_of(std::string_view bytes) { return rows_in(sandbox.write("table", bytes)); }
  std::string refusal(std::string_view bytes) {
    return message_of<UsageError>([&] { rows_of(bytes); });
  }

  std::string warnings() const { return testing::PrintToString(remarks.warnings); }

  Sandbox sandbox;
  DataSpec data;
  Remarks remarks;
};

TEST_F(Tables, EverySpellingGivesTheSameRows) {
  const Rows expected{{"good, very; good", "007"}, {"a 5\" disk", "7"}, {"\"no\" she said", "7"}};
  for (const char* bytes :
       {"text\tlabel\ngood, very; good\t007\na 5\" disk\t7\n\"no\" she said\t7\n",
        "text\tlabel\ngood, very; good\t007\n\"a 5\"\" disk\"\t7\n\"\"\"no\"\" she said\"\t7",
        "text,label\n\"good, very; good\",007\na 5\" disk,7\n\"\"\"no\"\" she said\",7\n",
        "\uFEFF\"Label\";\" Text \"\r\n\"007\";\"good, very; good\"\r\n;\r\n\r\n7;\"a 5\"\" disk\"\r\n7 ; "
        "\"\"\"no\"\" she said\" \r\n",
        "sep=,\nReviews, \"March\",,,\n,,,,\n,CLASS,title,TEXT,\n0,007,x,\"good, very; "
        "good\",\n,CLASS,title,TEXT,\n1,7,,a 5\" disk\n2,7,y,\"\"\"no\"\" she said\",,,\n",
        "review|label\rgood, very; good|007\ra 5\" disk|7\r\"\"\"no\"\" she said\"|7\r"})
    EXPECT_EQ(rows_of(bytes), expected) << bytes;
  EXPECT_TRUE(mentions(remarks.notes.at(3), {"3 rows", "2 empty rows"}));
  EXPECT_TRUE(mentions(remarks.notes.at(4),
                       {"the text from \"TEXT\"", "3 lines above the header", "1 repeated header"}));
}

TEST_F(Tables, AQuotedCellMayHoldSeparatorsAndLineBreaks) {
  const Rows expected{{"one\n\ntwo\tthree", "a"}, {"four", "b"}};
  EXPECT_EQ(rows_of("label,text\r\na,\"one\r\n\r\ntwo\tthree\"\r\nb,four\r\n"), expected);
  EXPECT_EQ(rows_of("label\ttext\tc\td\na\t\"one\ntwo\"\tc\td\nb\t\"3\t4\"\t\t\n"),
            (Rows{{"one\ntwo", "a"}, {"3\t4", "b"}}));
}

TEST_F(Tables, BareQuotesOnTwoRowsOfATsvDoNotSwallowThoseBetween) {
  EXPECT_EQ(rows_of("label\ttext\tnote\na\t\"one\nb\ttwo\tx\nc\tthree\"\n"),
            (Rows{{"\"one", "a"}, {"two", "b"}, {"three\"", "c"}}));
  EXPECT_EQ(rows_of("label\ttext\na\t\"one\nb\ttwo\n"), (Rows{{"\"one", "a"}, {"two", "b"}}));
}

TEST_F(Tables, OtherEncodingsAndGzipAreRead) {
  const std::string_view bytes = "text;label\ncaf\xE9;a\n";
  gzFile file = gzopen((sandbox / "table.gz").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  data.encoding = "latin-1";
  EXPECT_EQ(rows_in(sandbox / "table.gz"), (Rows{{"café", "a"}}));
}

TEST_F(Tables, ColumnsMayBeNamedOrNumbered) {
  const char* bytes = "My export\nv1,Free Text,text\na,b,c\nd,e,f\n";
  data.columns = {{"text", {"free_text"}}, {"label", {1}}};
  EXPECT_EQ(rows_of(bytes), (Rows{{"b", "a"}, {"e", "d"}}));
  data.columns = {{"text", {2}}, {"label", {3}}};
  EXPECT_EQ(rows_of(bytes), (Rows{{"b", "c"}, {"e", "f"}}));
  data.columns = {{"label", {"V1"}}};
  EXPECT_EQ(rows_of(bytes), (Rows{{"c", "a"}, {"f", "d"}}));
  data.columns = {{"label", {"stars"}}};
  EXPECT_TRUE(mentions(refusal(bytes),
                       {"table:2:", "no column \"stars\"", R"x("v1" (1), "Free Text" (2), "text" (3))x"}));
  data.columns = {{"label", {3}}, {"text", {3}}};
  EXPECT_TRUE(mentions(refusal(bytes), {"table:2:", "are both in"}));
}

TEST_F(Tables, SeveralColumnsAreReadAsOneText) {
  data.columns = {{"text", {"title", 3}}};
  EXPECT_EQ(rows_of("title,label,body\na,x,b c\n,y,d\n"), (Rows{{"a b c", "x"}, {"d", "y"}}));
}

TEST_F(Tables, WithoutAHeaderEveryRowIsDataAndColumnsGoByNumber) {
  data.header = false;
  EXPECT_TRUE(mentions(refusal("x;a b\ny;c\n"), {"table:1:", "\"a b\" (2)", "data.columns.text=NUMBER"}));
  data.columns = {{"text", {2}}, {"label", {1}}};
  const Rows expected{{"\"a\" b", "x"}, {"c", "y"}};
  for (const char* bytes : {"x\t\"a\" b\ny\tc\n", "My export\t\n\nx\t\"a\" b\ny\tc\n",
                            "\n\"x\",\"\"\"a\"\" b\"\r\ny,c", "x;\"\"\"a\"\" b\";1\ny;c;2\n"})
    EXPECT_EQ(rows_of(bytes), expected) << bytes;
  EXPECT_TRUE(mentions(refusal("x,a\ny,b\nx,c, d\n"), {"table:3:", "most rows have 2"}));
  rows_of("label,text\nx,a\n");
  EXPECT_TRUE(mentions(warnings(), {"table:1:", "looks like a header"}));
}

TEST_F(Tables, AHeaderThatIsARowLikeTheOthersGetsAWarning) {
  data.columns = {{"text", {2}}, {"label", {1}}};
  rows_of("v1,v2\nx,a\ny,b\n");
  EXPECT_TRUE(remarks.warnings.empty());
  rows_of("x,a\ny,b\nx,c\n");
  EXPECT_TRUE(mentions(warnings(), {"table:1:", "data.header = false"}));
}

TEST_F(Tables, JsonLinesKeepHowTheirNumbersAreSpelt) {
  const char* bytes = R"({"label": 1.10, "text": " a\nb \u00e9", "tags": [{"text": 1}]}

{"text": null, "more": {"text": "c"}, "label": true}
)";
  EXPECT_EQ(rows_of(bytes), (Rows{{"a\nb é", "1.10"}, {"", "true"}}));
  data.columns = {{"text", {"review.en"}}};
  EXPECT_EQ(rows_of(R"({"review": {"de": "x", "en": "y"}, "label": 7})"), (Rows{{"y", "7"}}));
}

TEST_F(Tables, BrokenJsonLinesNameTheirLineAndTheFix) {
  const auto second_line = [&](const std::string& line) {
    return refusal("{\"text\": \"a\", \"label\": \"x\"}\n" + line);
  };
  EXPECT_TRUE(mentions(second_line(R"({"text": "a", "label": "x")"), {"table:2:", "one whole JSON object"}));
  EXPECT_TRUE(
      mentions(second_line(R"({"text": "a", "label": "x"} {})"), {"table:2:", "one whole JSON object"}));
  EXPECT_TRUE(mentions(second_line(R"(["a", "x"])"), {"table:2:", "not an object"}));
  EXPECT_TRUE(mentions(second_line(R"({"body": "a", "label": "x"})"), {"table:2:", "no field \"text\""}));
  EXPECT_TRUE(mentions(second_line(R"({"text": "a", "label": ["x"]})"), {"table:2:", "is a list"}));
  EXPECT_TRUE(
      mentions(second_line(R"({"text": "a", "label": "x", "label": "y"})"), {"table:2:", "comes twice"}));
  EXPECT_TRUE(mentions(second_line(R"({"text": "a", "label": null})"), {"table:2:", "label is missing"}));
  EXPECT_TRUE(
      mentions(message_of<UsageError>([&] { rows_in(sandbox.write("list.json", "[\n{\"text\": 1}\n]")); }),
               {"list.json:1:", "jq"}));
}

TEST_F(Tables, ParquetAndExcelAreNamedWithHowToConvertThem) {
  using std::string_literals::operator""s;
  data.encoding = "latin-1";
  EXPECT_TRUE(mentions(refusal("PAR1\x15\x04\n\0"s), {"a Parquet file", "to_csv"}));
  EXPECT_TRUE(mentions(refusal("PK\x03\x04\x14\0"s), {"Excel", "CSV UTF-8"}));
  EXPECT_TRUE(mentions(refusal("\xD0\xCF\x11\xE0\0"s), {"Excel", "CSV UTF-8"}));
  EXPECT_EQ(rows_of("PAR1,text,label\n1,a,x\n"), (Rows{{"a", "x"}}));
}

TEST_F(Tables, AHeaderThatComesAgainIsDroppedHoweverItIsSpelt) {
  for (const std::string again : {"ID,Text,Label", " id , TEXT ,label,,", "\uFEFFid,\"text\",\"label\"",
                                  "row,text,label", ",text_,Label", "id,Review,Class"})
    EXPECT_EQ(rows_of("id,text,label\n1,a,x\n" + again + "\n2,Text,y\n"), (Rows{{"a", "x"}, {"Text", "y"}}))
        << again;
  EXPECT_TRUE(mentions(refusal("text,label\na,x\nLabel,Text\ny,b\n"), {"table:3:", "another order"}));
}

TEST_F(Tables, RowsOfUnequalWidthGetAWarning) {
  for (const char* bytes : {"text,label,notes\na,x\nb,y\nc, d,x\n", "text,label,notes\na,x,\nb,y,\nc, d,x,\n",
                            "text\tlabel\tnotes\na\tx\nb\ty\nc\td\tx\n"}) {
    rows_of(bytes);
    EXPECT_TRUE(mentions(warnings(), {"table:4:", "unequal width", "quotes"})) << bytes;
  }
  rows_of("text,label,notes\na,x\nb,y\n");
  EXPECT_TRUE(remarks.warnings.empty());
}

TEST_F(Tables, ALoneCarriageReturnEndsARowOnlyWhereAllRowsEndSo) {
  EXPECT_EQ(rows_of("label,text\nx,a\rb\ny,\"c\rd\"\r\r\n"), (Rows{{"a\rb", "x"}, {"c\rd", "y"}}));
  EXPECT_EQ(rows_of("label,text\rx,a\ry,b\rx,c\ry,d\rx,\"e\nf\"\r").back(), (Rows::value_type{"e\nf", "x"}));
}

TEST_F(Tables, TooManyColumnsAreRefusedAndManyAreRead) {
  EXPECT_TRUE(mentions(refusal("text,label" + std::string(1'000'000, ',') + "\na,x\n"),
                       {"table:1:", "1,000,002 columns", "100,000"}));
  const std::string empty(kMostColumns - 2, ',');
  EXPECT_EQ(rows_of(empty + "text,label\n" + empty + "a,x\n"), (Rows{{"a", "x"}}));
}

TEST_F(Tables, WhatIsBrokenNamesItsLineAndTheFix) {
  EXPECT_TRUE(
      mentions(refusal("text,label\n\"a\nb\",x\nc,\n"), {"table:4:", "label is missing", "fill it in"}));
  EXPECT_TRUE(mentions(refusal("text,label\na,x\nTotal\n"), {"table:3:", "label is missing"}));
  EXPECT_TRUE(mentions(refusal("label,text\nx,a\nx,b, c\n"), {"table:3:", "3 cells", "in quotes"}));
  EXPECT_TRUE(mentions(refusal("label,text\nx,\"a\nx,b\n"), {"table:2:", "none closes it"}));
  EXPECT_TRUE(
      mentions(refusal("label,text\nx,\"a\nx,\"b\"\n"), {"table:2:", "on line 3", "double each quote"}));
  EXPECT_TRUE(mentions(refusal("v1;v2\nx;a\n"), {"table:1:", "\"v1\" (1), \"v2\" (2)", "data.columns.text"}));
  EXPECT_TRUE(
      mentions(refusal("review,title,label\na,b,c\n"), {"table:1:", "could be in", "data.columns.text"}));
  EXPECT_TRUE(mentions(refusal("just some words\nand more\n"), {"table:1:", "not a table"}));
  EXPECT_TRUE(mentions(refusal("text,label\n,\n"), {"table:1:", "no rows"}));
  EXPECT_TRUE(mentions(refusal(" \n"), {"is empty"}));
  EXPECT_TRUE(mentions(refusal("text,label\n" + std::string(2 << 20, 'a')), {"table:2:", "1024 KiB"}));
}

}  // namespace
}  // namespace congru::test
