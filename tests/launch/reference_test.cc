#include <regex>

#include "tests/support/program.h"

namespace congru::test {
namespace {

Words matches(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), std::sregex_token_iterator()};
}

void expect_explained(const Words& command, const std::string& reference) {
  const std::string help = congru(command + Words{"--help"}).out;
  const Words flags = matches(help, R"(\n  (--[a-z-]+))");
  for (const std::string& flag : flags)
    EXPECT_TRUE(std::regex_search(reference, std::regex(flag + "[^a-z-]"))) << flag;
  const std::size_t list = help.find("Subcommands:");
  for (const std::string& name :
       list == std::string::npos ? Words{} : matches(help.substr(list), R"(\n  ([a-z]+) )")) {
    EXPECT_TRUE(mentions(reference, {" " + name + "\n\n    "})) << name << " has no section";
    expect_explained(command + Words{name}, reference);
  }
  EXPECT_TRUE(!flags.empty() || command.back() == "completion") << help;
}

TEST(CommandReference, ExplainsEveryCommandAndFlag) {
  expect_explained({}, read_file(beside_tests("test-data/docs/commands.md")));
}

std::string completions(const std::string& line) {
  const Sandbox sandbox;
  const std::string script = congru({"completion"}).out + "COMP_WORDS=(" + line +
                             "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _congru; echo -n \"${COMPREPLY[*]}\"";
  EXPECT_EQ(Process({{"bash", "-c", script}, sandbox / "out"}).wait(60), 0);
  return read_file(sandbox / "out");
}

TEST(Completion, OffersCommandsFlagsAndChoicesAndLeavesFilesToTheShell) {
  EXPECT_EQ(completions("congru p"), "plan predict");
  EXPECT_EQ(completions("congru t"), "train");
  EXPECT_EQ(completions("congru train job.toml --tr"), "--trace");
  EXPECT_EQ(completions("congru bench store --me"), "--mebibytes");
  EXPECT_EQ(completions("congru init data --kind re"), "recommender reader");
  EXPECT_EQ(completions("congru train ''"), "");
}

}  // namespace
}  // namespace congru::test
