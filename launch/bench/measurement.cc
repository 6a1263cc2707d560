#include "launch/bench/measurement.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/wording.h"

namespace congru {
namespace {

double rate_each_device(const Measurement& row) {
  const ClusterSpec& cluster = row.cluster;
  const Index devices = row.on_gpus ? *cluster.replicas : std::max(*cluster.threads, *cluster.replicas);
  return row.rate / static_cast<double>(cluster.workers * devices);
}

double efficiency(const Measurement& row, const std::vector<Measurement>& rows) {
  return rate_each_device(row) /
         rate_each_device(*std::ranges::find(rows, row.measure, &Measurement::measure));
}

double waiting(const Measurement& row) { return std::max(0.0, 1 - row.shares.total()); }

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }
std::string size(Index bytes) { return bytes == 0 ? "-" : in_units(bytes); }

}  // namespace

std::string measurements_table(const std::vector<Measurement>& rows, RateUnit unit) {
  const bool tokens = unit == RateUnit::kTokens;
  // The store's rows differ in what they measure, and a job's in how well they use their devices.
  Cells cells{{"workers", "replicas", "servers", "threads", tokens ? "tokens/s" : "measure",
               tokens ? "efficiency" : "GB/s", "step ms", "compute", "update", "wire", "waiting", "MB/step",
               "worker peak", "server peak"}};
  for (const Measurement& row : rows) {
    const ClusterSpec& cluster = row.cluster;
    cells.push_back({std::to_string(cluster.workers), std::to_string(*cluster.replicas),
                     std::to_string(cluster.servers), row.on_gpus ? "GPU" : std::to_string(*cluster.threads),
                     tokens ? with_separators(static_cast<Index>(row.rate)) : row.measure,
                     tokens ? percent(efficiency(row, rows)) : fmt::format("{:.2f}", row.rate / 1e9),
                     fmt::format("{:.2f}", 1e3 * row.step_seconds), percent(row.shares.compute_seconds),
                     percent(row.shares.update_seconds), percent(row.shares.wire_seconds),
                     percent(waiting(row)),
                     fmt::format("{:.2f}", static_cast<double>(row.bytes_each_step) / 1e6),
                     size(row.worker_peak_bytes), size(row.server_peak_bytes)});
  }
  return aligned(cells);
}

std::string measurements_json(const std::vector<Measurement>& rows, RateUnit unit) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Measurement& row : rows) {
    list.push_back({{"measure", row.measure},
                    {"workers", row.cluster.workers},
                    {"replicas", *row.cluster.replicas},
                    {"servers", row.cluster.servers},
                    {"threads", *row.cluster.threads},
                    {"device", row.on_gpus ? "cuda" : "cpu"},
                    {unit == RateUnit::kTokens ? "tokens_per_second" : "bytes_per_second", row.rate},
                    {"efficiency", efficiency(row, rows)},
                    {"step_seconds", row.step_seconds},
                    {"compute", row.shares.compute_seconds},
                    {"update", row.shares.update_seconds},
                    {"wire", row.shares.wire_seconds},
                    {"waiting", waiting(row)},
                    {"bytes_per_step", row.bytes_each_step},
                    {"worker_peak_bytes", row.worker_peak_bytes},
                    {"server_peak_bytes", row.server_peak_bytes}});
  }
  return Json{{"rows", list}}.dump();
}

}  // namespace congru
