#include "models/init/chooser.h"

#include "models/kind.h"

namespace congru {

Job Chooser::job() const {
  // With what is yet to be chosen, so that any number of slices passes, and so does train.patience.
  Settings provisional;
  for (const char* assignment : {"train.batch=1048576", "data.holdout=0.5"})
    provisional.add_override(assignment, kSuggested);
  provisional.add(suggestion_.settings);
  Job job = resolve_job(provisional);
  if (!suggestion_.settings.has("data.holdout")) job.data.holdout = 0;
  return job;
}

}  // namespace congru
