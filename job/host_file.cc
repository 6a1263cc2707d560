#include "job/host_file.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/text_reader.h"
#include "job/values.h"

namespace congru {
namespace {

constexpr std::size_t kLargestHostFile = 4 << 20;

std::string text_of(const Path& path) {
  TextReader reader = TextReader::open(path, "utf-8");
  std::string text;
  for (std::string_view part; !(part = reader.next()).empty();) {
    if ((text += part).size() > kLargestHostFile)
      throw UsageError(
          "{} is larger than the 4 MiB that a host file may have; check that --hostfile names the list of "
          "hosts, and not a data file",
          path.string());
  }
  return text;
}

// The host's name, or an empty text if the line has none.
std::string name_in(const std::string& line, const std::string& origin) {
  std::istringstream words(line.substr(0, line.find('#')));
  std::string name;
  words >> name;
  // MPICH's "name:4". An IPv6 address has more colons.
  if (std::ranges::count(name, ':') == 1 &&
      name.find_first_not_of("0123456789", name.find(':') + 1) == std::string::npos)
    name.resize(name.find(':'));
  std::string rest;
  std::getline(words >> std::ws, rest);
  const std::string next = rest.substr(0, rest.find('='));
  const bool only_settings =
      rest.empty() || (next != rest && next.find_first_of(" \t") > next.find_last_not_of(" \t"));
  if (!only_settings || name.find_first_of(",;=[]\"") != std::string::npos) {
    throw UsageError(
        "{}: \"{}\" is not one host; write one name on each line, with at most settings such as slots=4 "
        "after it",
        origin, line.substr(0, 80));
  }
  return name;
}

}  // namespace

std::vector<Host> read_host_file(const Path& path) {
  std::vector<Host> hosts;
  std::istringstream lines(text_of(path));
  Index number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string origin = fmt::format("{}:{}", path.string(), ++number);
    const std::string name = name_in(line, origin);
    const auto same = [&](const Host& host) { return ascii_lowercase(host.name) == ascii_lowercase(name); };
    if (name.empty() || std::ranges::any_of(hosts, same)) continue;
    if (std::ssize(hosts) == kMostHosts)
      throw UsageError("{}: too many hosts: a job may have at most {} hosts", origin, kMostHosts);
    hosts.push_back({.name = name, .only_named = true});
  }
  if (hosts.empty()) throw UsageError("{} names no host; write one name on each line", path.string());
  return hosts;
}

}  // namespace congru
