#include <random>

#include "data/batches/disk_sorter.h"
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
  job.data.history = History::kLast;
  job.data.holdout_rows = HoldoutRows::kLast;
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
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"2 | 1"});
  job.data.columns = {{"time", {"date"}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"2 | 1"});
  job.data.columns = {{"time", {"none"}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"1 | 2"});
}

TEST_F(ExampleData, AColumnThatMayHoldFinerTimesIsAskedAbout) {
  for (const char* table :
       {"session,item,date,seen\ns,b,2024-03-25,2024-03-25 14:05\ns,a,2024-03-25,2024-03-25 09:00\n",
        "session,item,date,clock\ns,b,2024-03-25,14:05\ns,a,2024-03-25,9:00\n",
        "session,item,date,click_time\ns,b,2024-03-25,1711375500\ns,a,2024-03-25,1711375400\n",
        "session;item;x;Order Date\ns;b;;25.03.2024 14.05\ns;a;;25.03.2024 09.00\n"}) {
    job.data = {.train = file("log", table)};
    EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "may hold the events' times"})) << table;
    job.data.columns["time"] = {4};
    EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"}) << table;
  }
}

TEST_F(ExampleData, AColumnThatMayHoldTheOrderOrAPartOfItIsNotPassedOver) {
  const auto refused = [&](const std::string& name, const std::string& cell) {
    job.data = {.train = file("log", "session;item;" + name + "\ns;b;" + cell + "\ns;a;" + cell + "\n")};
    return refusal(ExampleForm::kSession);
  };
  for (const char* cell : {"25. März 2024", "2024年3月25日14時05分", "1711375500"})
    EXPECT_TRUE(mentions(refused("wann", cell), {"log:2:", "may hold the events' times"})) << cell;
  for (const char* name : {"dwellTime", "add_to_cart_order", "Position"})
    EXPECT_TRUE(mentions(refused(name, "1"), {"or their order"})) << name;
  EXPECT_TRUE(mentions(refused("Datum;time", "25.03.2024;23.50"),
                       {"a part of the events' times", "data.columns.date"}));
  EXPECT_TRUE(mentions(refused("date;time;half", "2024-03-25;1:10;PM"), {"a part of the events' times"}));
  EXPECT_TRUE(
      mentions(refused("timestamp;zone", "2024-03-25 13:10;+02:00"), {"a part of the events' times"}));
  EXPECT_TRUE(mentions(refused("date;hour", "2024-03-25;14"), {"or their order"}));
  EXPECT_TRUE(mentions(refused("date", "30.03"), {"has no year", "data.time_format"}));
  EXPECT_TRUE(mentions(refused("time", "14:05"), {"has no date"}));
  EXPECT_TRUE(
      mentions(refused("candidate_id;sentiment;year;order_no", "c12;1;2024;7"), {"nothing was thrown"}));
}

TEST_F(ExampleData, ATimeMayBeInSeveralColumns) {
  job.data = {
      .train = file("log", "session,item,date,time,half\ns,b,2024-03-25,1:10,PM\ns,a,2024-03-25,11:50,AM\n"),
      .columns = {{"time", {"time", "half"}}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
}

TEST_F(ExampleData, SessionsThatAreNumberedForEachUserAreNotJoined) {
  job.data = {.train = file("log", "user_id,session_id,item\nu,1,a\nv,1,c\nu,1,b\nv,1,d\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"several users share", "data.columns.session"}));
  job.data.columns = {{"session", {"user_id", "session_id"}}};
  EXPECT_EQ(scanned(ExampleForm::kSession), (Texts{"a | b", "c | d"}));
  // Someone may log in during a visit.
  job.data = {.train = file("log", "user_id,session_id,item\nNA,1,a\nu,1,b\n")};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
}

TEST_F(ExampleData, EveryStepOfALongSessionIsLearntOnce) {
  job.data = {.train = file("log", "session,item\ns,a\ns,b\ns,c\ns,d\ns,e\ns,f\nt,a\nt,b\nt,c\n")};
  job.train.length = 2;
  EXPECT_EQ(scanned(ExampleForm::kSession), (Texts{"d e | e f", "b c | c d", "a | b", "a b | b c"}));
  EXPECT_EQ(corpus[Split::kTrain].size, 2);
  EXPECT_EQ(corpus[Split::kTrain].windows, 2);
}

TEST(DiskSorter, GivesWhatASortInMemoryGives) {
  const Sandbox sandbox;
  std::mt19937 random(1);
  for (const Index count : {0, 1, 7, 8, 9, 64, 1001}) {
    DiskSorter<Index> sorter(sandbox / "runs", 8);
    std::vector<Index> expected;
    for (Index at = 0; at < count; ++at)
      sorter.add(expected.emplace_back(static_cast<Index>(random()) * count + at));
    std::ranges::sort(expected);
    std::vector<Index> sorted;
    sorter.each([&](Index number) { sorted.push_back(number); });
    EXPECT_EQ(sorted, expected);
    EXPECT_TRUE(std::filesystem::is_empty(sandbox.path()));
  }
}

TEST_F(ExampleData, ADateIsNeverIgnoredForATimeOfDayHoweverThatIsSpelt) {
  for (const auto& [early, late, later] :
       {std::array{"00.10", "23.50", "23.51"},
        {"10", "2350", "86399"},
        {"0,01", "0,5", "0,99999"},
        {"1899-12-30 00:10:00", "1899-12-30 23:50:00", "1899-12-30 23:50:01"}}) {
    for (const char* midnight : {"", " 00:00:00"}) {
      job.data = {.train = file("log", fmt::format("session;item;date;time\ns;c;2024-03-25{0};{1}\ns;b;2024-"
                                                   "03-24{0};{3}\ns;a;2024-03-24{0};{2}\n",
                                                   midnight, early, late, later))};
      EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a b | b c"}) << early << midnight;
      job.data.columns = {{"time", {"time"}}};
      EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a b | b c"}) << early << midnight;
    }
  }
}

TEST_F(ExampleData, TiesKeepTheRowsOrderUnlessTheRowsRunBackwards) {
  const auto log = [&](const std::string& rows) {
    job.data.train = file("log", "session,item,time\n" + rows);
  };
  log("s,c,3\ns,b,2\ns,a,1\n");
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a b | b c"});
  for (const char* rows : {"t,b,2\nt,a,2\ns,b,1\ns,a,1\n", "s,c,2\ns,b,1\ns,a,1\n"}) {
    log(rows);
    EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"newest first", "data.ties=reversed"}));
  }
  job.data.ties = Ties::kRows;
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"b a | a c"});
  job.data.ties = Ties::kReversed;
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a b | b c"});
  log("s,a,1\ns,b,1\ns,c,2\n");
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a b | b c"});
  EXPECT_TRUE(mentions(remarks(), {"1 event has the same time"}));
}

TEST_F(ExampleData, RowsInNoOrderThatMostlyTieAreRefused) {
  job.data = {.train = file("log", "session,item,time\ns,a,2\nt,a,1\nu,a,3\nt,b,1\ns,b,2\nu,b,3\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"in no order of time", "data.ties=rows"}));
  job.data = {.train = file("log", "session,item\ns,b\ns,a\n"), .ties = Ties::kReversed};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
}

TEST_F(ExampleData, SecondsBesideMillisecondsAreRefused) {
  job.data = {.train = file("log", "session,item,time\ns,a,1711375500000\ns,b,1711375501\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"some were seconds"}));
}

TEST_F(ExampleData, IdsThatASpreadsheetHasChangedAreNoticed) {
  job.data = {.train = file("log", "session,item\n4.00123E+15,a\n4.00123E+15,b\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "spreadsheet has rounded"}));
  job.data = {.train = file("log", "session,item\ns,7\ns,7.0\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"would be two items", "data.accept=spellings"}));
  job.data = {.train = file("log", "session,item\n7,a\n7.0,b\n")};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
  job.data = {.train = file("log", "session,item\n7,a\n7,b\nNULL,c\nNULL,d\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:4:", "session is missing"}));
}

TEST_F(ExampleData, ASpreadHoldoutLeavesEveryItemToBeLearnt) {
  job.data = {.train = file("log", "session,item\n1,a\n1,b\n2,a\n2,new\n3,b\n3,a\n4,a\n4,newest\n"),
              .holdout = 0.5,
              .holdout_rows = HoldoutRows::kLast};
  scanned(ExampleForm::kSession);
  EXPECT_TRUE(mentions(remarks(), {"every event of 1 item", "data.holdout_rows"}));
  job.data.holdout_rows = HoldoutRows::kSpread;
  EXPECT_EQ(scanned(ExampleForm::kSession, Split::kValid), Texts{"b | a"});
  EXPECT_NE(corpus.lexicon.inputs.find("newest"), kUnknown);
}

}  // namespace
}  // namespace congru::test
