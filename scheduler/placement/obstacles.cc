#include "scheduler/placement/obstacles.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/wording.h"

namespace congru {
namespace {

std::string use_cpu(const Job& job) {
  return fmt::format(R"(set cluster.device = "cpu" (--device cpu){}, which runs the same model)",
                     job.train.precision == Precision::kFp32 ? "" : R"( and train.precision = "fp32")");
}

// What `say` makes of each host with GPUs.
template <class Say>
std::string about_gpu_hosts(std::span<const Host> hosts, const Say& say) {
  std::vector<std::string> description;
  for (const Host& host : hosts) {
    if (!host.gpus.empty()) description.push_back(fmt::format("host {} has {}", host.name, say(host)));
  }
  return listed(description);
}

std::string ordinals_of(const Host& host) {
  return host.gpus.size() == 1
             ? "one GPU, number 0"
             : fmt::format("{} GPUs, numbers 0 to {}", host.gpus.size(), host.gpus.size() - 1);
}

std::string cudnn_version(int number) {
  return fmt::format("cuDNN {}.{}", number / 10000, number % 10000 / 100);
}

Problem no_gpu(const Job& job, std::span<const Host> hosts) {
  const Host& first = hosts.front();
  std::string fact = hosts.size() == 1 ? fmt::format("host {} has no GPU", first.name) : "no host has a GPU";
  if (!first.why_no_gpu.empty()) fact += ": " + first.why_no_gpu;
  return {fmt::format("The workers are to use CUDA, but {}.", fact),
          fmt::format("{}; or {}", use_cpu(job),
                      first.why_no_gpu.empty() ? "give a host its `gpus`" : "make a GPU usable")};
}

Problem no_kernel(const Job& job, std::span<const Host> hosts, const GpuDemand& demand) {
  std::vector<std::string> lacks;
  for (const Host& host : hosts) {
    const auto old = std::ranges::find_if(host.gpus, [&](const Gpu& gpu) {
      return gpu.architecture != 0 && gpu.architecture < demand.architecture;
    });
    if (old != host.gpus.end()) {
      lacks.push_back(fmt::format("GPU {} of host {} has compute capability {}", old->ordinal, host.name,
                                  old->architecture));
    } else if (host.cudnn != 0 && host.cudnn < demand.cudnn) {
      lacks.push_back(fmt::format("host {} has {}", host.name, cudnn_version(host.cudnn)));
    }
  }
  const Index served = count_gpu_sets(hosts, demand);
  return {
      fmt::format(
          "train.precision = \"{}\" has kernels for GPUs of compute capability {} or later, with {} or "
          "later, but {}.{}",
          name_of(job.train.precision), demand.architecture, cudnn_version(demand.cudnn), listed(lacks),
          served == 0 ? ""
                      : fmt::format(" The other GPUs serve {} of {} workers.", served, job.cluster.workers)),
      fmt::format("{}; or use newer GPUs{}",
                  job.train.precision == Precision::kFp32
                      ? use_cpu(job)
                      : "set train.precision = \"fp32\", which runs from compute capability 75 on",
                  served == 0 ? "" : fmt::format("; or set cluster.workers = {}", served))};
}

}  // namespace

std::optional<Problem> missing_cpu_kernel(const Job& job, const ModelInfo& model_info,
                                          std::span<const Host> hosts) {
  for (const Use use : model_info.workload.uses) {
    if (find_capability(Backend::kCpu, job.train.precision, use)) continue;
    return Problem{fmt::format("train.precision is \"{}\", and the CPU has no kernel for {} in it.",
                               name_of(job.train.precision), name_of(use)),
                   "set train.precision = \"fp32\"; or train on GPUs"};
  }
  const auto lacking = std::ranges::find(hosts, "", &Host::cpu_bfloat16);
  if (job.train.precision != Precision::kBf16 || lacking == hosts.end()) return std::nullopt;
  const bool only_described = lacking->instruction_set.empty();
  return Problem{
      fmt::format("train.precision is \"bf16\", but the CPU has no kernel for that on host {}, "
                  "which {} AVX-512 BF16, AMX or Arm's BF16.",
                  lacking->name, only_described ? "is not described as having" : "does not have"),
      fmt::format("set train.precision = \"fp32\"; or train on GPUs{}",
                  only_described ? "; or, if it has one, describe it with cpu_bf16 = true"
                                 : "; or, to try or to resume it slowly, set CONGRU_EMULATE_BF16=1")};
}

std::optional<Problem> missing_ordinal(const Job& job, std::span<const Host> hosts) {
  const auto most = static_cast<Index>(
      std::ranges::max_element(hosts, {}, [](const Host& host) { return host.gpus.size(); })->gpus.size());
  const auto missing = std::ranges::find_if(job.cluster.gpus, [&](Index ordinal) { return ordinal >= most; });
  if (most == 0 || missing == job.cluster.gpus.end()) return std::nullopt;
  return Problem{
      fmt::format("cluster.gpus names GPU {}, but {}.", *missing, about_gpu_hosts(hosts, ordinals_of)),
      "choose among those numbers, or leave cluster.gpus out to use all"};
}

std::optional<Problem> too_few_gpus(const Job& job, std::span<const Host> hosts, const GpuDemand& demand) {
  const Index workers = job.cluster.workers;
  GpuDemand part;
  const auto served = [&] { return count_gpu_sets(hosts, part); };
  if (served() == 0) return no_gpu(job, hosts);

  if (!missing_ordinal(job, hosts)) part.ordinals = demand.ordinals;
  part.replicas = demand.replicas;
  if (served() < workers) {
    return Problem{
        fmt::format(
            "{}, each needs {} on its host, and no GPU serves two workers; but {}{}. That is enough for {}.",
            "The job has " + counted(workers, "worker"), counted(demand.replicas, "GPU"),
            about_gpu_hosts(hosts, ordinals_of),
            part.ordinals.empty()
                ? ""
                : fmt::format(", and cluster.gpus allows only {}", fmt::join(part.ordinals, ", ")),
            counted(served(), "worker")),
        fmt::format("lower cluster.workers or cluster.replicas; or add GPUs; or {}", use_cpu(job))};
  }
  part.architecture = demand.architecture;
  part.cudnn = demand.cudnn;
  if (served() < workers) return no_kernel(job, hosts, part);
  part.bytes = demand.bytes;
  if (served() < workers) {
    const auto has = [](const Host& host) {
      return "GPUs of " + in_units(std::ranges::min_element(host.gpus, {}, &Gpu::memory_bytes)->memory_bytes);
    };
    return Problem{
        fmt::format(
            "Each replica needs {} of GPU memory, but {}. That need includes 1 GiB for NVIDIA's libraries.",
            in_units(demand.bytes), about_gpu_hosts(hosts, has)),
        fmt::format("raise train.slices or lower train.batch, so that less is computed at once; or {}lower "
                    "model.hidden; or {}",
                    job.cluster.servers == 0
                        ? "move the tables and optimizer state off the GPU with cluster.servers = 1; or "
                        : "",
                    use_cpu(job))};
  }
  part.linked = demand.linked;
  if (served() >= workers) return std::nullopt;
  const auto has = [](const Host& host) {
    std::vector<std::string> groups;
    for (const auto& group : host.nvlink) groups.push_back(fmt::format("[{}]", fmt::join(group, ", ")));
    return groups.empty() ? "no NVLink" : "the groups " + listed(groups);
  };
  return Problem{
      fmt::format("cluster.nvlink wants each worker's {} GPUs in one NVLink group, but {}. That is enough "
                  "for {} of {}.",
                  demand.replicas, about_gpu_hosts(hosts, has), served(), counted(workers, "worker")),
      "lower cluster.replicas to the size of a group; or set cluster.nvlink = false"};
}

}  // namespace congru
