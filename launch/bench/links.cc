#include "launch/bench/links.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/wording.h"
#include "comm/messages/wire.h"
#include "job/layout.h"

namespace congru {
namespace {

using HostPair = std::pair<Index, Index>;  // From and to.
using Speeds = std::map<HostPair, double>;

// A busy moment of a host only ever makes a link seem slower.
Speeds best_speeds(const std::vector<LinkSpeed>& links) {
  Speeds speeds;
  for (const auto& [from, to, speed] : links) {
    if (from != to) speeds[{from, to}] = std::max(speeds[{from, to}], speed);
  }
  return speeds;
}

enum class Direction : bool { kPull, kPush };

// By server: what each worker exchanges with it in a step. Rows count as if no id were repeated.
std::vector<double> bytes_by_server(const Job& job, const ModelInfo& model_info, Direction direction) {
  const Layout layout(model_info, job.cluster.servers);
  const Wire wire = direction == Direction::kPull ? job.cluster.weights_wire : job.cluster.wire;
  std::vector<double> bytes(job.cluster.servers);
  Index table_floats = 0;
  for (const PieceId id : layout.every_piece()) {
    const Piece& piece = layout.piece(id);
    const ParameterSpec& spec = layout.parameter(piece);
    if (spec.by_rows()) {
      table_floats += piece.size();
    } else if (direction == Direction::kPull || !spec.frozen) {
      bytes[piece.shard] += static_cast<double>(wire_bytes(wire, 1, piece.cols));
    }
  }
  const Workload& work = model_info.workload;
  const Index tokens =
      divide_up(job.train.batch, job.cluster.workers) * work.longest.value_or(job.train.length);
  const Index row_floats =
      std::min(table_floats, tokens * work.row_floats.each_token + work.row_floats.fixed);
  for (double& share : bytes)
    share += static_cast<double>(wire_bytes(wire, 1, row_floats)) / static_cast<double>(job.cluster.servers);
  return bytes;
}

// Each host sends to its peers one after the other, and meanwhile receives from them likewise.
double seconds_of(Direction direction, const std::vector<double>& bytes, const Plan& plan,
                  const Speeds& speeds) {
  std::vector<double> sending(plan.hosts.size());
  std::vector<double> receiving(plan.hosts.size());
  const std::span tasks(plan.tasks);
  for (const PlacedTask& worker : tasks.first(tasks.size() - bytes.size())) {
    for (const PlacedTask& server : tasks.last(bytes.size())) {
      const auto pulled = speeds.find({server.host, worker.host});
      if (pulled == speeds.end()) continue;
      const HostPair pair =
          direction == Direction::kPull ? pulled->first : HostPair{worker.host, server.host};
      const double seconds =
          bytes[server.id.rank] / (speeds.contains(pair) ? speeds.at(pair) : pulled->second);
      sending[pair.first] += seconds;
      receiving[pair.second] += seconds;
    }
  }
  return std::max(std::ranges::max(sending), std::ranges::max(receiving));
}

std::string megabits(double bytes_each_second) {
  return with_separators(std::lround(bytes_each_second * 8e-6));
}

std::string matrix_of(const Speeds& speeds, const std::vector<Host>& hosts) {
  Cells cells{{"Mb/s, from / to"}};
  for (Index from = 0; from < std::ssize(hosts); ++from) {
    cells.front().push_back(hosts[from].name);
    cells.push_back({hosts[from].name});
    for (Index to = 0; to < std::ssize(hosts); ++to)
      cells.back().push_back(speeds.contains({from, to}) ? megabits(speeds.at({from, to})) : "-");
  }
  return aligned(cells);
}

}  // namespace

std::string links_report(const Measurement& measured, const Job& job, const ModelInfo& model_info,
                         bool json) {
  const Speeds speeds = best_speeds(measured.links);
  if (speeds.empty()) throw UsageError("{}", kLinksNeedHosts);
  const std::vector<Host>& hosts = measured.plan.hosts;
  const auto seconds = [&](Direction direction) {
    return seconds_of(direction, bytes_by_server(job, model_info, direction), measured.plan, speeds);
  };
  const double pull = seconds(Direction::kPull);
  const double push = seconds(Direction::kPush);
  if (json) {
    auto links = nlohmann::ordered_json::array();
    for (const auto& [pair, speed] : speeds)
      links.push_back(
          {{"from", hosts[pair.first].name}, {"to", hosts[pair.second].name}, {"bytes_per_second", speed}});
    return nlohmann::ordered_json{
        {"links", links}, {"pull_seconds", pull}, {"push_seconds", push}, {"step_seconds", pull + push}}
        .dump();
  }
  const auto& [slowest, speed] = *std::ranges::min_element(speeds, {}, &Speeds::value_type::second);
  return fmt::format(
      "{}\n\nThe slowest link, from {} to {}, moves {} Mb/s.\n"
      "These links allow the job a step in about {:.1f} ms: {:.1f} to pull and {:.1f} to push. If its steps "
      "take much longer, the network is not the cause.",
      matrix_of(speeds, hosts), hosts[slowest.first].name, hosts[slowest.second].name, megabits(speed),
      1e3 * (pull + push), 1e3 * pull, 1e3 * push);
}

}  // namespace congru
