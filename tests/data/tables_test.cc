#include <zlib.h>

#include "base/error.h"
#include "data/tables/table_reader.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

class Tables : public testing::Test {
 protected:
  Pairs rows_in(const Path& path) {
    const std::vector<ColumnRole> roles{{"text", {"text"}, {"review", "title"}},
                                        {"label", {"label"}, {"class"}, true, true}};
    TableReader table(path, data, roles);
    Pairs rows;
    while (table.next()) rows.emplace_back(table.cell(0), table.filled_cell(1));
    table.report(remarks);
    return rows;
  }
  Pairs rows_of(std::string_view bytes) { return rows_in(sandbox.write("table", bytes)); }
  std::string refusal(std::string_view bytes) {
    return message_of<UsageError>([&] { rows_of(bytes); });
  }

  Sandbox sandbox;
  DataSpec data;
  Remarks remarks;
};

TEST_F(Tables, EverySpellingGivesTheSameRows) {
  const Pairs expected{{"good, very; good", "007"}, {"a 5\" disk", "7"}, {"\"no\" she said", "7"}};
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
  const Pairs expected{{"one\n\ntwo\tthree", "a"}, {"four", "b"}};
  EXPECT_EQ(rows_of("label,text\r\na,\"one\r\n\r\ntwo\tthree\"\r\nb,four\r\n"), expected);
  EXPECT_EQ(rows_of("label\ttext\tc\td\na\t\"one\ntwo\"\tc\td\nb\t\"3\t4\"\t\t\n"),
            (Pairs{{"one\ntwo", "a"}, {"3\t4", "b"}}));
}

TEST_F(Tables, BareQuotesOnTwoRowsOfATsvDoNotSwallowThoseBetween) {
  data.accepted.add(Doubt::kWidths);
  EXPECT_EQ(rows_of("label\ttext\tnote\na\t\"one\nb\ttwo\tx\nc\tthree\"\n"),
            (Pairs{{"\"one", "a"}, {"two", "b"}, {"three\"", "c"}}));
  EXPECT_EQ(rows_of("label\ttext\na\t\"one\nb\ttwo\n"), (Pairs{{"\"one", "a"}, {"two", "b"}}));
}

TEST_F(Tables, OtherEncodingsAndGzipAreRead) {
  const std::string_view bytes = "text;label\ncaf\xE9;a\n";
  gzFile file = gzopen((sandbox / "table.gz").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  data.encoding = "latin-1";
  EXPECT_EQ(rows_in(sandbox / "table.gz"), (Pairs{{"café", "a"}}));
}

TEST_F(Tables, ColumnsMayBeNamedOrNumbered) {
  const char* bytes = "My export\nv1,Free Text,text\na,b,c\nd,e,f\n";
  data.columns = {{"text", {"free_text"}}, {"label", {1}}};
  EXPECT_EQ(rows_of(bytes), (Pairs{{"b", "a"}, {"e", "d"}}));
  data.columns = {{"text", {2}}, {"label", {3}}};
  EXPECT_EQ(rows_of(bytes), (Pairs{{"b", "c"}, {"e", "f"}}));
  data.columns = {{"label", {"V1"}}};
  EXPECT_EQ(rows_of(bytes), (Pairs{{"c", "a"}, {"f", "d"}}));
  data.columns = {{"label", {"stars"}}};
  EXPECT_TRUE(mentions(refusal(bytes),
                       {"table:2:", "no column \"stars\"", R"x("v1" (1), "Free Text" (2), "text" (3))x"}));
  data.columns = {{"label", {3}}, {"text", {3}}};
  EXPECT_TRUE(mentions(refusal(bytes), {"table:2:", "are both in"}));
}

TEST_F(Tables, SeveralColumnsAreReadAsOneText) {
  data.columns = {{"text", {"title", 3}}};
  EXPECT_EQ(rows_of("title,label,body\na,x,b c\n,y,d\n"), (Pairs{{"a b c", "x"}, {"d", "y"}}));
}

TEST_F(Tables, WithoutAHeaderEveryRowIsDataAndColumnsGoByNumber) {
  data.header = false;
  EXPECT_TRUE(mentions(refusal("x;a b\ny;c\n"), {"table:1:", "\"a b\" (2)", "data.columns.text=NUMBER"}));
  data.columns = {{"text", {2}}, {"label", {1}}};
  const Pairs expected{{"\"a\" b", "x"}, {"c", "y"}};
  for (const char* bytes : {"x\t\"a\" b\ny\tc\n", "My export\t\n\nx\t\"a\" b\ny\tc\n",
                            "\n\"x\",\"\"\"a\"\" b\"\r\ny,c", "x;\"\"\"a\"\" b\";1\ny;c;2\n"})
    EXPECT_EQ(rows_of(bytes), expected) << bytes;
  EXPECT_TRUE(mentions(refusal("x,a\ny,b\nx,c, d\n"), {"table:3:", "most rows have 2"}));
  EXPECT_TRUE(
      mentions(refusal("label,text\nx,a\n"), {"table:1:", "looks like a header", "data.header=true"}));
}

TEST_F(Tables, AHeaderThatIsARowLikeTheOthersIsRefused) {
  data.columns = {{"text", {2}}, {"label", {1}}};
  EXPECT_EQ(rows_of("v1,v2\nx,a\ny,b\n"), (Pairs{{"a", "x"}, {"b", "y"}}));
  EXPECT_TRUE(mentions(refusal("x,a\ny,b\nx,c\n"), {"table:1:", "line 3", "data.header=false"}));
}

TEST_F(Tables, RowsAboveTheHeaderAreNotTakenForATitle) {
  const std::string above = "a,x\nb,y\nc,x\nd,y\ne,x\nf,y\n";
  EXPECT_TRUE(
      mentions(refusal(above + "text,label\ng,x\n"), {"table:7:", "6 rows above it", "data.accept=header"}));
  data.accepted.add(Doubt::kHeader);
  EXPECT_EQ(rows_of(above + "text,label\ng,x\n"), (Pairs{{"g", "x"}}));
}

TEST_F(Tables, WordsForAMissingValueAreNoLabels) {
  for (const std::string word : {"NA", "N/A", "NULL", "nan", "None", "<NA>", "\\N"})
    EXPECT_TRUE(
        mentions(refusal("text,label\nNA,x\nb," + word + "\n"), {"table:3:", word, "data.accept=missing"}));
  data.accepted.add(Doubt::kWidths);
  EXPECT_TRUE(mentions(refusal("text,label\na,NA\n"), {"data.accept=missing,widths"}));
  data.accepted.add(Doubt::kMissing);
  EXPECT_EQ(rows_of("text,label\na,NA\n"), (Pairs{{"a", "NA"}}));
}

TEST_F(Tables, JsonIsReadAsProgramsWriteIt) {
  const Pairs expected{{"a NaN {", "x"}, {"b \"", "y"}};
  for (const char* bytes : {R"([{"text": "a NaN {", "label": "x"}, {"text": "b \"", "label": "y"}])",
                            "[\n  {\n    \"text\": \"a NaN {\",\n    \"label\": \"x\"\n  },\n  {\"text\": "
                            "\"b \\\"\", \"label\": \"y\"}\n]\n",
                            R"({"text": "a NaN {", "label": "x", "score": NaN, "low": -Infinity}
{"note": "\u0000", "text": "b \"", "label": "y", "more": [Infinity]})"})
    EXPECT_EQ(rows_in(sandbox.write("table.json", bytes)), expected) << bytes;
  const auto refused = [&](const std::string& bytes) {
    return message_of<UsageError>([&] { rows_in(sandbox.write("table.json", bytes)); });
  };
  EXPECT_TRUE(mentions(refused(R"([{"text": "a", "label": "x"},)"), {"ends inside"}));
  EXPECT_TRUE(mentions(refused(R"({"text": "a", "label": NaN})"), {"label is missing"}));
  EXPECT_TRUE(mentions(refused(R"({"text": )" + std::string(300'000, '[')), {"table.json:1:", "64 deep"}));
}

TEST_F(Tables, EveryPartOfAGzipFileIsReadOrRefused) {
  const Path path = sandbox / "table.gz";
  for (const std::string_view part : {"text,label\na,x\n", "b,y\n"}) {
    gzFile file = gzopen(path.c_str(), "ab");
    gzwrite(file, part.data(), static_cast<unsigned>(part.size()));
    gzclose(file);
  }
  const std::string whole = read_file(path);
  const auto read = [&](const std::string& bytes) { return rows_in(sandbox.write("table.gz", bytes)); };
  EXPECT_EQ(read(whole + std::string(9, '\0')), (Pairs{{"a", "x"}, {"b", "y"}}));
  EXPECT_TRUE(mentions(message_of<UsageError>([&] { read(whole + "c,x\n"); }), {"plain bytes after"}));
  EXPECT_TRUE(
      mentions(message_of<UsageError>([&] { read(whole.substr(0, whole.size() - 3)); }), {"unfinished"}));
}

TEST_F(Tables, JsonLinesKeepHowTheirNumbersAreSpelt) {
  const char* bytes = R"({"label": 1.10, "text": " a\nb \u00e9", "tags": [{"text": 1}]}

{"text": null, "more": {"text": "c"}, "label": true}
)";
  EXPECT_EQ(rows_of(bytes), (Pairs{{"a\nb é", "1.10"}, {"", "true"}}));
  data.columns = {{"text", {"review.en"}}};
  EXPECT_EQ(rows_of(R"({"review": {"de": "x", "en": "y"}, "label": 7})"), (Pairs{{"y", "7"}}));
}

TEST_F(Tables, BrokenJsonLinesNameTheirLineAndTheFix) {
  const auto second_line = [&](const std::string& line) {
    return refusal("{\"text\": \"a\", \"label\": \"x\"}\n" + line);
  };
  EXPECT_TRUE(mentions(second_line(R"({"text": "a", "label": "x")"), {"table:2:", "one whole JSON object"}));
  EXPECT_TRUE(mentions(second_line(R"({"text": "a" "label": "x"})"), {"table:2:", "not valid at byte"}));
  EXPECT_TRUE(mentions(second_line(R"(["a", "x"])"), {"table:2:", "not an object"}));
  EXPECT_TRUE(mentions(second_line(R"({"body": "a", "label": "x"})"), {"table:2:", "no field \"text\""}));
  EXPECT_TRUE(mentions(second_line(R"({"text": "a", "label": ["x"]})"), {"table:2:", "is a list"}));
  EXPECT_TRUE(
      mentions(second_line(R"({"text": "a", "label": "x", "label": "y"})"), {"table:2:", "comes twice"}));
  EXPECT_TRUE(mentions(second_line(R"({"text": "a", "label": null})"), {"table:2:", "label is missing"}));
}

TEST_F(Tables, ExcelIsNamedWithHowToConvertIt) {
  using std::string_literals::operator""s;
  data.encoding = "latin-1";
  EXPECT_TRUE(mentions(refusal("PK\x03\x04\x14\0"s), {"Excel", "CSV UTF-8"}));
  EXPECT_TRUE(mentions(refusal("\xD0\xCF\x11\xE0\0"s), {"Excel", "CSV UTF-8"}));
  EXPECT_EQ(rows_of("PAR1,text,label\n1,a,x\n"), (Pairs{{"a", "x"}}));
}

TEST_F(Tables, AHeaderThatComesAgainIsDroppedHoweverItIsSpelt) {
  for (const std::string again : {"ID,Text,Label", " id , TEXT ,label,,", "\uFEFFid,\"text\",\"label\"",
                                  "row,text,label", ",text_,Label", "id,Review,Class"})
    EXPECT_EQ(rows_of("id,text,label\n1,a,x\n" + again + "\n2,Text,y\n"), (Pairs{{"a", "x"}, {"Text", "y"}}))
        << again;
  EXPECT_TRUE(mentions(refusal("text,label\na,x\nLabel,Text\ny,b\n"), {"table:3:", "another order"}));
}

TEST_F(Tables, ARowThatMayHaveItsCellsShiftedIsRefused) {
  for (const char* bytes : {"text,label,notes\na,x\nb,y\nc, d,x\n", "text,label,notes\na,x,\nb,y,\nc, d,x,\n",
                            "text\tlabel\tnotes\na\tx\nb\ty\nc\td\tx\n"})
    EXPECT_TRUE(mentions(refusal(bytes), {"table:4:", "quotes", "data.accept=widths"})) << bytes;
  EXPECT_EQ(rows_of("text,label,notes\na,x\nb,y\nc,x,,\n").size(), 3);
  EXPECT_EQ(rows_of("text,label,notes\na,x,1\nb,y,2\nc,x\n").size(), 3);
}

TEST_F(Tables, ALoneCarriageReturnEndsARowOnlyWhereAllRowsEndSo) {
  EXPECT_EQ(rows_of("label,text\nx,a\rb\ny,\"c\rd\"\r\r\n"), (Pairs{{"a\rb", "x"}, {"c\rd", "y"}}));
  EXPECT_EQ(rows_of("label,text\rx,a\ry,b\rx,c\ry,d\rx,\"e\nf\"\r").back(), (Pairs::value_type{"e\nf", "x"}));
}

TEST_F(Tables, TooManyColumnsAreRefusedAndManyAreRead) {
  EXPECT_TRUE(mentions(refusal("text,label" + std::string(1'000'000, ',') + "\na,x\n"),
                       {"table:1:", "1,000,002 columns", "100,000"}));
  const std::string empty(100'000 - 2, ',');
  EXPECT_EQ(rows_of(empty + "text,label\n" + empty + "a,x\n"), (Pairs{{"a", "x"}}));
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
