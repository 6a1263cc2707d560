#include "launch/commands/commands.h"
#include "launch/commands/plan_output.h"
#include "launch/console.h"
#include "launch/job/job_file.h"
#include "launch/temporary_folder.h"
#include "launch/this_host.h"
#include "ops/error.h"
#include "server/starting_weights.h"
#include "worker/models/language.h"

namespace congru {

int plan_command(const Arguments& files, const Settings& overrides, PlanFormat format) {
  const Job job = resolve_job(settings_from(files, overrides));
  const Blueprint blueprint = language_blueprint(job, scan_corpus(job.data, TemporaryFolder().path()));
  if (!job.model.init.empty()) check_model_file(blueprint, job.model.init);
  const Verdict verdict =
      place(job, blueprint, job.hosts.empty() ? std::vector{this_host(job.cluster.device)} : job.hosts);
  if (format == PlanFormat::kJson) print_result(plan_json(blueprint, verdict));
  if (!verdict.plan) throw PlacementError("{}", describe(verdict.problems));
  if (format == PlanFormat::kTable) print_result(plan_table(job, blueprint, *verdict.plan));
  if (format == PlanFormat::kDot) print_result(plan_dot(job, *verdict.plan));
  return 0;
}

}  // namespace congru
