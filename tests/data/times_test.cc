#include "base/error.h"
#include "data/tables/time_column.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

using Texts = std::vector<std::string>;

std::vector<Time> times_of(const Texts& texts, DateOrder given = DateOrder::kAuto,
                           DateOrder earlier = DateOrder::kAuto, const std::string& format = "") {
  const DataSpec data{.date_order = given, .time_format = format};
  const auto each = [&](const auto& visit) {
    Index line = 1;
    for (const std::string& text : texts) visit(text, ++line);
  };
  TimeColumn column("log.csv", data, earlier, each);
  std::vector<Time> times;
  each([&](std::string_view text, Index line) { times.push_back(column.read(text, line)); });
  column.finish();
  return times;
}

std::string refusal(const Texts& texts, DateOrder given = DateOrder::kAuto) {
  return message_of<UsageError>([&] { times_of(texts, given); });
}

// From `date -u -d 2024-03-25 +%s`.
constexpr Time kMarch25 = 1'711'324'800;
constexpr Time kDay = 86'400;

TEST(Times, TheUsualSpellingsOfADateAgree) {
  for (const char* text :
       {"2024-03-25", "2024/3/25", "2024.03.25", "25.03.2024", "25/3/24", "3/25/2024", "03-25-2024",
        "25 March 2024", "25-MAR-24", "Mar. 25th, 2024", "Monday, March 25, 2024", "2024年3月25日"})
    EXPECT_EQ(times_of({text}).at(0), kMarch25) << text;
}

TEST(Times, TheUsualSpellingsOfAMomentAgree) {
  for (const char* text : {"2024-03-25 14:05:00",
                           "2024-03-25T14:05",
                           "2024-03-25T14:05:00.000Z",
                           "2024-03-25 14:05:00 UTC",
                           "2024-03-25T19:35:00+05:30",
                           "2024-03-25 09:05:00-05",
                           "2024-03-26T00:05:00+1000",
                           "20240325T140500Z",
                           "3/25/2024 2:05 PM",
                           "25.03.2024, 14:05:00,0",
                           "March 25, 2024 at 2:05\u202Fp.m.",
                           "Mon, 25 Mar 2024 15:05:00 CET",
                           "Mon Mar 25 14:05:00 2024",
                           "25/Mar/2024:07:05:00 -0700",
                           "2024-03-25 15:05:00 +0100 CET",
                           "2024-03-25 15:05 BST",
                           "25.03.2024 14.05",
                           "25.03.2024 14.05.00",
                           "Mon 25.3.24 2.05 pm",
                           "2024-03-25-14.05.00.000000",
                           "2024-03-25T14.05",
                           "Mon Mar 25 2024 15:05:00 GMT+0100 (Central European Standard Time)"})
    EXPECT_EQ(times_of({text}).at(0), kMarch25 + 14 * 3600 + 300) << text;
  EXPECT_EQ(times_of({"12:30 AM", "12:30:00.5 pm"}), (std::vector<Time>{1800, 45'000.5}));
}

TEST(Times, AFormatReadsWhatIsUnusual) {
  const auto read = [](const std::string& text, const std::string& format) {
    return times_of({text}, DateOrder::kAuto, DateOrder::kAuto, format).at(0);
  };
  EXPECT_EQ(read("25032024", "%d%m%Y"), kMarch25);
  EXPECT_EQ(read("2024年3月25日15時05分00.25 +0100", "%Y年%m月%d日%H時%M分%S.%f %z"),
            kMarch25 + 14 * 3600 + 300.25);
  EXPECT_EQ(read("25-MAR-24 02.05.00.5 PM", "%d-%b-%y %I.%M.%S.%f %p"), kMarch25 + 14 * 3600 + 300.5);
  EXPECT_EQ(read("02.04", "%d.%m") - read("25.03", "%d.%m"), 8 * kDay);
  EXPECT_TRUE(mentions(message_of<UsageError>([&] { read("25.03 PM", "%d.%m"); }),
                       {"log.csv:2:", "data.time_format"}));
}

TEST(Times, NumbersKeepEveryDigit) {
  EXPECT_EQ(times_of({"1711324800000000001", "-2", "+3", "2.5", "1e3"}),
            (std::vector<Time>{1'711'324'800'000'000'001, -2, 3, 2.5, 1000}));
  EXPECT_EQ(times_of({"1,234", "2,5"}).at(1), 2.5);
  EXPECT_EQ(times_of({"1.234", "1.234.567", "12"}), (std::vector<Time>{1234, 1'234'567, 12}));
  EXPECT_EQ(times_of({"1,234", "1,234.5", "1 000 000"}), (std::vector<Time>{1234, 1234.5, 1e6}));
}

TEST(Times, ThoseThatASpreadsheetHasRoundedAreRefused) {
  for (const Texts& texts :
       {Texts{"1.71327E+12", "1.71327E+12"}, Texts{"1,71E+09", "1,72E+09"}, Texts{"1.71327e+09"}})
    EXPECT_TRUE(mentions(refusal(texts), {"log.csv:2:", "spreadsheet has rounded"})) << texts[0];
  EXPECT_EQ(times_of({"1.700000001e+09", "1.70000001e+09", "1.70000002e+09"}).at(2), 1'700'000'020);
  EXPECT_EQ(times_of({"1699999999", "1.7e+09", "1700000001"}).at(1), 1.7e9);
  EXPECT_EQ(times_of({"1.700000001E+09", "1.700000002E+09"}).at(1), 1'700'000'002);
}

TEST(Times, OneDateTellsTheOrderOfAll) {
  EXPECT_EQ(times_of({"04/03/2024", "25/03/2024"}).at(0), kMarch25 - 21 * kDay);
  EXPECT_EQ(times_of({"04/03/2024", "03/25/2024"}).at(0), kMarch25 + 9 * kDay);
  EXPECT_EQ(times_of({"04/03/2024"}, DateOrder::kMonthFirst).at(0), kMarch25 + 9 * kDay);
  EXPECT_EQ(times_of({"04/03/2024"}, DateOrder::kAuto, DateOrder::kDayFirst).at(0), kMarch25 - 21 * kDay);
  EXPECT_EQ(times_of({"24/03/25"}, DateOrder::kYearFirst).at(0), kMarch25);
  EXPECT_EQ(times_of({"25.03.24", "01.04.24"}).at(0), kMarch25);
}

TEST(Times, WhatIsAmbiguousOrBrokenNamesItsLineAndTheFix) {
  EXPECT_TRUE(mentions(refusal({"03/03/2024", "04/03/2024"}),
                       {"log.csv:3:", "04/03/2024", "month", "data.date_order"}));
  EXPECT_TRUE(mentions(refusal({"24/03/31", "24/04/01"}), {"log.csv:2:", "year", "ymd"}));
  EXPECT_TRUE(mentions(refusal({"1,000", "1.500"}), {"log.csv:2:", "thousands"}));
  EXPECT_TRUE(mentions(refusal({"25/03/2024", "03/25/2024"}), {"log.csv:3:", "on line 2"}));
  EXPECT_TRUE(mentions(refusal({"25/03/2024"}, DateOrder::kMonthFirst), {"log.csv:2:", "data.date_order"}));
  EXPECT_TRUE(mentions(refusal({"17", "2024-03-25"}), {"log.csv:3:", "on line 2"}));
  EXPECT_TRUE(mentions(refusal({"999", "1.234"}), {"log.csv:3:", "thousands"}));
  EXPECT_TRUE(mentions(refusal({"25032024", "1042024"}), {"log.csv:2:", "end in the year"}));
  EXPECT_TRUE(mentions(refusal({"25032024140500", "02042024033938"}), {"end in the year"}));
  EXPECT_EQ(times_of({"25032024", "25032124"}).at(0), 25'032'024);
  for (const char* text :
       {"NA", "nan", "inf", "2023-02-29", "2024-03-25 25:00", "2024-03-25 10:00 XYZ", "13:00 pm", "yesterday",
        "-", "1.2.3.4", "2024-03-25 오후 2:05", "2024/3/25 下午2:05", "25/3/2024 2:05 \u0645",
        "2024-03-25 2:05 μ.μ.", "2024-03-25 ?? 2:05", "2024-03-25 2:05 (nachm.)",
        "2024-03-25 14:05 \u221205:00", "05:30.2"})
    EXPECT_TRUE(mentions(refusal({text}), {"log.csv:2:", "is not a time"})) << text;
}

}  // namespace
}  // namespace congru::test
