#include "launch/commands/plan_output.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/wording.h"
#include "job/layout.h"
#include "job/this_host.h"
#include "runtime/plans.h"

namespace congru {
namespace {

using Json = nlohmann::ordered_json;

struct Holding {
  std::string parameter;
  Index pieces = 0;
  Index of_pieces = 0;
  Index bytes = 0;
};

// The parts of each parameter that the task's shard holds.
std::vector<Holding> holdings(const Layout& layout, const Plan& plan, const PlacedTask& task) {
  std::vector<Holding> held;
  if (task.id.role == RoleKind::kWorker && plan.tasks.size() > 1) return held;
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const Range pieces = layout.pieces_of(id);
    Holding holding{layout.parameter(id).name, 0, pieces.count};
    for (PieceId piece = pieces.first; piece < pieces.end(); ++piece) {
      if (layout.piece(piece).shard != task.id.rank) continue;
      ++holding.pieces;
      holding.bytes += layout.piece(piece).size() * kFloatBytes;
    }
    if (holding.pieces > 0) held.push_back(holding);
  }
  return held;
}

// Inside quotes, as plain text. Graphviz would otherwise read escapes and entities in it.
std::string dot_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter == '&' ? "&amp;" : letter == '\n' ? "\\n" : std::string(1, letter);
  }
  return '"' + escaped + '"';
}

}  // namespace

std::string plan_table(const Job& job, const ModelInfo& model_info, const Plan& plan) {
  const Layout layout(model_info, job.cluster.shards());
  Cells tasks{{"task", "host", "devices", "memory"},
              {"scheduler", job.hosts.empty() ? host_name() : "(where you start it)", "cpu",
               job.cluster.servers == 0 ? "in the process of worker/0" : in_units(plan.scheduler_bytes)}};
  Cells shards{{"shard on", "parameter", "pieces", "weights"}};
  for (const PlacedTask& task : plan.tasks) {
    const std::string on_gpus =
        task.gpus.empty() ? "" : fmt::format(", and {} on each GPU", in_units(task.gpu_bytes));
    tasks.push_back(
        {task.id.name(), plan.hosts[task.host].name, devices_of(plan, task), in_units(task.bytes) + on_gpus});
    std::string holder = task.id.name();
    for (const Holding& held : holdings(layout, plan, task)) {
      shards.push_back(
          {std::exchange(holder, ""), held.parameter,
           held.pieces == held.of_pieces ? "all" : fmt::format("{} of {}", held.pieces, held.of_pieces),
           in_units(held.bytes)});
    }
  }
  return fmt::format("{}\n\n{}{}{}", aligned(tasks), aligned(shards), plan.notes.empty() ? "" : "\n\n",
                     fmt::join(plan.notes, "\n"));
}

std::string plan_json(const ModelInfo& model_info, const Verdict& verdict) {
  Json report{{"ok", verdict.plan.has_value()}, {"tasks", Json::array()}, {"problems", Json::array()}};
  for (const auto& [message, fix, rules] : verdict.problems) {
    report["problems"].push_back({{"message", message}, {"fix", fix}, {"rules", rules}});
  }
  if (const std::optional<Plan>& plan = verdict.plan) {
    const Layout layout(
        model_info,
        std::max<Index>(1, std::ranges::count(plan->tasks, RoleKind::kServer,
                                              [](const PlacedTask& task) { return task.id.role; })));
    report["tasks"].push_back({{"name", "scheduler"},
                               {"host", host_name()},
                               {"devices", Json::array({"cpu"})},
                               {"bytes", plan->scheduler_bytes}});
    for (const PlacedTask& task : plan->tasks) {
      Json parameters = Json::object();
      for (const Holding& held : holdings(layout, *plan, task)) parameters[held.parameter] = held.bytes;
      report["tasks"].push_back({{"name", task.id.name()},
                                 {"host", plan->hosts[task.host].name},
                                 {"devices", device_names(task)},
                                 {"bytes", task.bytes},
                                 {"gpu_bytes", task.gpu_bytes},
                                 {"parameters", parameters}});
    }
    report["rules_not_kept"] = plan->rules_not_kept;
    report["notes"] = plan->notes;
  }
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string plan_dot(const Job& job, const Plan& plan) {
  std::string text = "digraph plan {\n  rankdir = LR\n  node [shape = box]\n  scheduler [shape = ellipse]\n";
  for (Index host = 0; host < std::ssize(plan.hosts); ++host) {
    text += fmt::format("  subgraph cluster_{} {{\n    label = {}\n", host, dot_text(plan.hosts[host].name));
    for (const PlacedTask& task : plan.tasks) {
      if (task.host != host) continue;
      const std::string label =
          fmt::format("{}\n{}\n{}", task.id.name(), devices_of(plan, task), in_units(task.bytes));
      text += fmt::format("    {} [label = {}{}]\n", dot_text(task.id.name()), dot_text(label),
                          task.id.role == RoleKind::kServer ? ", shape = cylinder" : "");
    }
    text += "  }\n";
  }
  // Every worker talks to every server. One junction says so with far fewer lines.
  if (job.cluster.servers > 0) text += "  gradients [shape = plain]\n";
  for (const PlacedTask& task : plan.tasks) {
    const std::string name = dot_text(task.id.name());
    if (task.id.role == RoleKind::kServer) {
      text += fmt::format("  gradients -> {}\n", name);
      continue;
    }
    text += fmt::format("  scheduler -> {} [style = dashed]\n", name);
    if (job.cluster.servers > 0) text += fmt::format("  {} -> gradients [dir = none]\n", name);
  }
  return text + "}";
}

}  // namespace congru
