#include "tests/data/example_data.h"

namespace congru::test {
namespace {

TEST_F(ExampleData, TimesUnderAnUnusualNameAreNotPassedOver) {
  for (const char* table : {"session,item,clicked\ns,b,2024-03-26\ns,a,2024-03-25\n",
                            "session,item,Timestamp (ms)\ns,b,2\ns,a,1\n"}) {
    job.data = {.train = file("train", table)};
    EXPECT_TRUE(mentions(refusal(ExampleForm::kSession),
                         {"train:2:", "may hold the events' times", "data.columns.time"}));
    job.data.columns["time"] = {3};
    EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
    job.data.columns["time"] = {"none"};
    EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"b | a"});
  }
  job.data = {.train = file("train", "session,item,price\ns,b,2\ns,a,1\n")};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"b | a"});
}

TEST_F(ExampleData, SessionsAreOrderedByTimeWhateverTheRowsOrder) {
  job.data.train = file("clean", "session,item\nb,7\nb,007\nb,x y\nb,7\na,1\na,2\nc,2\nc,1\n");
  job.train.length = 2;
  const Texts expected{"007 x y | x y 7", "1 | 2", "2 | 1"};
  EXPECT_EQ(scanned(ExampleForm::kSession), expected);
  const std::string fingerprint = corpus.fingerprint;

  job.data.train = {
      sandbox.write("one",
                    "User_ID;Session ID;ItemId;Timestamp\nu;a;2;13.01.2024 "
                    "10:00\nu;b;7;2.2.2024\nu;a;1;9.1.2024\nu;c;2;9.1.2024\nu;lone;3;1.1.2024\n"),
      sandbox.write(
          "two",
          "sid\titem\ttime\nb\t007\t03/01/2024\nc\t1\t09/01/2024\nb\t7\t02/01/2024\nb\tx y\t01/02/2024\n")};
  EXPECT_EQ(scanned(ExampleForm::kSession), expected);
  EXPECT_EQ(corpus.fingerprint, fingerprint);
  EXPECT_TRUE(
      mentions(remarks(), {"dropped 1 session of one item", "cut 1 session short, to the last 3 items"}));

  job.data.holdout = 0.4;
  EXPECT_EQ(scanned(ExampleForm::kSession, Split::kValid), Texts{"2 | 1"});
}

TEST_F(ExampleData, ADateAndATimeOfDayGoTogether) {
  job.data.train = file("log", "session,item,Time,Date\na,2,00:01,14.01.2024\na,1,11:59 PM,13.01.2024\n");
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"1 | 2"});
}

TEST_F(ExampleData, SessionsThatMakeNoSenseAreRefused) {
  job.data.train = file("log", "session,item\na,1\nb,2\n");
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"no session has two items"}));
  job.data.train.push_back(sandbox.write("timed", "session,item,time\na,1,1\n"));
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"cannot be compared"}));
  job.data.train = file("log", "session,item,date,timeframe\na,1,2024-01-02,1\na,2,2024-01-01,2\n");
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "data.columns.time"}));
  job.data.columns = {{"time", {"date"}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"2 | 1"});
  job.data.columns = {{"time", {"none"}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"1 | 2"});
}

TEST_F(ExampleData, AColumnThatMayHoldFinerTimesIsAskedAbout) {
  for (const char* table :
       {"session,item,date,seen\ns,b,2024-03-25,2024-03-25 14:05\ns,a,2024-03-25,2024-03-25 09:00\n",
        "session,item,timestamp,clock\ns,b,2024-03-25,14:05\ns,a,2024-03-25,9:00\n",
        "session,item,date,click_time\ns,b,2024-03-25,1711375500\ns,a,2024-03-25,1711375400\n",
        "session;item;x;Order Date\ns;b;;25.03.2024 14.05\ns;a;;25.03.2024 09.00\n"}) {
    job.data = {.train = file("log", table)};
    EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "may hold the events' times"})) << table;
    job.data.columns["time"] = {4};
    EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"}) << table;
  }
}

TEST_F(ExampleData, TimesOfAnUnknownNameOrSpellingGetAWarning) {
  const auto warnings = [&](const std::string& name, const std::string& cell) {
    job.data = {.train = file("log", "session;item;" + name + "\ns;b;" + cell + "\ns;a;" + cell + "\n")};
    scanned(ExampleForm::kSession);
    return testing::PrintToString(corpus.remarks.warnings);
  };
  for (const char* cell : {"25. März 2024", "2024年3月25日14時05分", "1711375500"})
    EXPECT_TRUE(mentions(warnings("wann", cell), {"log:2:", "may hold the events' times"})) << cell;
  EXPECT_TRUE(mentions(warnings("dwellTime", "1m30s"), {"may hold the events' times"}));
  EXPECT_TRUE(mentions(warnings("date;Uhrzeit", "2024-03-25;14.05"), {"order of the rows decides"}));
  EXPECT_TRUE(mentions(warnings("Datum;time", "25.03.2024;23.50"),
                       {"a part of the events' times", "data.columns.date"}));
  EXPECT_TRUE(mentions(warnings("date;time;half", "2024-03-25;1:10;PM"), {"a part of the events' times"}));
  EXPECT_TRUE(
      mentions(warnings("timestamp;zone", "2024-03-25 13:10;+02:00"), {"a part of the events' times"}));
  EXPECT_TRUE(mentions(warnings("date", "30.03"), {"add the year"}));
  EXPECT_EQ(warnings("candidate_id;sentiment;year", "c12;1;2024"), "{}");
}

TEST_F(ExampleData, ANamedDateIsNeverIgnoredForASmallNumber) {
  job.data = {.train = file("log", "session;item;date;time\ns;b;25.03.2024;00.10\ns;a;24.03.2024;23.50\n"),
              .columns = {{"time", {"time"}}, {"date", {"date"}}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
  job.data.train = file("log", "session;item;date;time\ns;b;25.03.2024;10\ns;a;24.03.2024;2350\n");
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "is not a time"}));
  job.data.columns.erase("date");
  scanned(ExampleForm::kSession);
  EXPECT_TRUE(mentions(remarks(), {"alone orders the events"}));
}

TEST_F(ExampleData, TiesGetAWarningUnlessTheRowsRunForwards) {
  const auto warnings = [&](const std::string& rows) {
    job.data = {.train = file("log", "session,item,time\n" + rows)};
    scanned(ExampleForm::kSession);
    return testing::PrintToString(corpus.remarks.warnings);
  };
  EXPECT_TRUE(mentions(warnings("t,b,2\nt,a,2\ns,b,1\ns,a,1\n"), {"in 2 rows", "newest first"}));
  EXPECT_TRUE(mentions(warnings("s,c,2\ns,b,1\ns,a,1\nt,b,4\nt,a,3\n"), {"in 1 row", "newest first"}));
  EXPECT_TRUE(mentions(warnings("s,b,1\ns,a,1\n"), {"order of the rows decides"}));
  EXPECT_EQ(warnings("t,a,3\nt,b,4\ns,a,1\ns,b,1\ns,c,2\n"), "{}");
  EXPECT_EQ(warnings("s,c,3\ns,b,2\ns,a,1\n"), "{}");
}

TEST_F(ExampleData, SecondsBesideMillisecondsAreRefused) {
  job.data = {.train = file("log", "session,item,time\ns,a,1711375500000\ns,b,1711375501\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"some were seconds"}));
}

TEST_F(ExampleData, IdsThatASpreadsheetHasChangedAreNoticed) {
  job.data = {.train = file("log", "session,item\n4.00123E+15,a\n4.00123E+15,b\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "spreadsheet has rounded"}));
  job.data = {.train = file("log", "session,item\ns,7\ns,7.0\n")};
  scanned(ExampleForm::kSession);
  EXPECT_TRUE(mentions(remarks(), {"treated as two items"}));
}

TEST_F(ExampleData, ASpreadHoldoutLeavesEveryItemToBeLearnt) {
  job.data = {.train = file("log", "session,item\n1,a\n1,b\n2,a\n2,new\n3,b\n3,a\n4,a\n4,newest\n"),
              .holdout = 0.5};
  scanned(ExampleForm::kSession);
  EXPECT_TRUE(mentions(remarks(), {"every event of 1 item", "spread"}));
  job.data.holdout_rows = HoldoutRows::kSpread;
  EXPECT_EQ(scanned(ExampleForm::kSession, Split::kValid), Texts{"b | a"});
  EXPECT_NE(corpus.lexicon.inputs.find("newest"), kUnknown);
}

}  // namespace
}  // namespace congru::test
