#include "ops/devices.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "launch/commands/commands.h"

namespace congru {
namespace {

using Json = nlohmann::ordered_json;

double gibibytes(Index bytes) { return static_cast<double>(bytes) / (1 << 30); }

void print_json(const Cpu& cpu, const GpuSurvey& survey) {
  Json report{{"cpu",
               {{"cores", cpu.cores},
                {"memory_bytes", cpu.memory_bytes},
                {"vectors", cpu.instruction_set},
                {"bf16", cpu.bfloat16.empty() ? Json() : Json(cpu.bfloat16)}}},
              {"gpus", Json::array()},
              {"nvlink", survey.nvlink},
              {"why_no_gpu", survey.gpus.empty() ? Json(survey.why_none) : Json()},
              {"libraries", Json::object()}};
  for (const Gpu& gpu : survey.gpus) {
    report["gpus"].push_back({{"ordinal", gpu.ordinal},
                              {"name", gpu.name},
                              {"memory_bytes", gpu.memory_bytes},
                              {"architecture", gpu.architecture}});
  }
  for (const auto& [name, version] : survey.libraries) report["libraries"][name] = version;
  print_result(report.dump());
}

void print_table(const Cpu& cpu, const GpuSurvey& survey) {
  print_result(fmt::format("cpu      {}, {:.1f} GiB, {} vectors{}", counted(cpu.cores, "core"),
                           gibibytes(cpu.memory_bytes), cpu.instruction_set,
                           cpu.bfloat16.empty() ? "" : ", bf16: " + cpu.bfloat16));
  for (const Gpu& gpu : survey.gpus) {
    print_result(fmt::format("cuda:{:<3} {}, {:.1f} GiB, compute capability {}", gpu.ordinal, gpu.name,
                             gibibytes(gpu.memory_bytes), gpu.architecture));
  }
  for (const auto& group : survey.nvlink)
    print_result(fmt::format("nvlink   GPUs {}", fmt::join(group, ", ")));
  if (survey.gpus.empty()) print_result("cuda     no GPU: " + survey.why_none);
  for (const auto& [name, version] : survey.libraries) print_result(fmt::format("{:<8} {}", name, version));
}

}  // namespace

int devices_command(bool json) {
  (json ? print_json : print_table)(find_cpu(), find_gpus_and_libraries());
  return 0;
}

}  // namespace congru
