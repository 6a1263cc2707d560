#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "tests/support/program.h"

namespace congru::test {
namespace {

TEST(Manifest, AsksForGpusAndTurnsRulesIntoAffinities) {
  const Sandbox sandbox;
  const std::string rules =
      sandbox.write("rules.toml", "[[rules]]\ntasks = 'server/*'\nplace = 'apart'\nby = 'rack'\n");
  const Words manifest{"manifest",
                       write_small_job(sandbox),
                       rules,
                       "--out",
                       sandbox / "$(RUN)",
                       "--workers",
                       "2",
                       "--servers",
                       "2",
                       "--mount",
                       sandbox.path()};
  const Ended ended = congru(manifest + Words{"--device", "cuda", "--replicas", "4"});
  EXPECT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.out, {R"("nvidia.com/gpu": "4")", "podAntiAffinity", R"("topologyKey": "rack")",
                                   "/$$(RUN)/secret"}));

  EXPECT_TRUE(mentions(congru(Words(manifest.begin(), manifest.end() - 1) + Words{"/elsewhere"}).err,
                       {"not under --mount /elsewhere"}));

  sandbox.write(
      "rules.toml",
      "[[rules]]\ntasks = 'server/*'\nplace = 'apart'\n[[rules]]\ntasks = '*'\nplace = 'together'\n");
  EXPECT_EQ(congru(manifest).status, 3);
}

// By kind; of the Jobs, the last, which is a server's if there is one.
std::map<std::string, nlohmann::json> objects_in(const Ended& manifest) {
  EXPECT_TRUE(succeeded(manifest));
  std::map<std::string, nlohmann::json> objects;
  std::istringstream text(manifest.out);
  for (std::string separator; text >> separator;) {
    nlohmann::json object;
    text >> object;
    objects[object.at("kind")] = object;
  }
  return objects;
}

TEST(Manifest, GivesRunsWhoseNamesItMustChangeNamesOfTheirOwn) {
  const Sandbox sandbox;
  const std::string job = write_small_job(sandbox);
  const auto name_for = [&](const std::string& run) -> std::string {
    return objects_in(congru({"manifest", job, "--out", sandbox / run})).at("Service")["metadata"]["name"];
  };
  EXPECT_EQ(name_for("book-2"), "book-2");
  const std::string long_name(40, 'x');
  std::set<std::string> names{"book-2"};
  for (const std::string& run :
       Words{long_name + "1", long_name + "2", "Book-2", "book_2", "book-2-", "2", "\u66F8"}) {
    const std::string name = name_for(run);
    EXPECT_TRUE(names.insert(name).second) << name;
    EXPECT_LE(name.size(), 32);
    EXPECT_EQ(name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-"), std::string::npos) << name;
  }
}

TEST(Manifest, RefusesAMountThatWouldHideTheImagesFolders) {
  const Sandbox sandbox;
  const std::string job = write_small_job(sandbox);
  for (const std::string mount : {"/", "/usr", "/usr/local/", "/etc", "/opt", "/tmp"}) {
    const Ended ended = congru({"manifest", job, "--mount", mount, "--out", mount + "/run"});
    EXPECT_EQ(ended.status, 2);
    EXPECT_TRUE(mentions(ended.err, {"would hide the image's", "--mount /data"})) << mount;
  }
  EXPECT_TRUE(mentions(congru({"manifest", job, "--out", "/usr/run"}).err, {"cannot tell where", "--mount"}));
}

TEST(Manifest, RunsAUsersProgramWithTheMemoryThatIsAskedFor) {
  const Sandbox sandbox;
  const Ended ended =
      congru({"manifest", "--workers", "2", "--server-memory", "8Gi", "--out", sandbox / "run", "--mount",
              sandbox.path(), "--", "python", "train.py", "--out", "$(HOME)"});
  EXPECT_TRUE(mentions(ended.out, {R"("run",)", "train.py", "$$(HOME)", "--leave-on-signal"}));
  const auto objects = objects_in(ended);
  EXPECT_TRUE(objects.at("ConfigMap")["data"]["job.toml"].get<std::string>().starts_with("[cluster]"));
  const nlohmann::json server = objects.at("Job")["spec"]["template"]["spec"]["containers"][0];
  EXPECT_EQ(server["resources"]["requests"]["memory"], "8Gi");
  EXPECT_FALSE(mentions(server["args"].dump(), {"--leave-on-signal"}));
  EXPECT_EQ(congru({"manifest"}).status, 2);
  EXPECT_TRUE(mentions(congru({"manifest", "--", "python", "train.py"}).err, {"--out"}));
}

TEST(Manifest, WaitsAnHourForPodsWhateverAnEarlierRunsJobSays) {
  const Sandbox sandbox;
  const std::string earlier = sandbox.write("earlier.toml", "cluster.start_seconds = 60\n");
  EXPECT_TRUE(mentions(congru({"manifest", write_small_job(sandbox), earlier, "--out", sandbox / "run"}).out,
                       {"--wait=3600"}));
}

}  // namespace
}  // namespace congru::test
