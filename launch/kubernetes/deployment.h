#pragma once

#include <string>
#include <vector>

#include "base/console.h"

namespace congru {

// Where a job's Kubernetes objects find what they need. What is empty gets a default.
struct Deployment {
  std::string name;
  std::string image;
  std::string claim;  // The volume that all pods share. If the run folder is a URL, there may be none.
  std::string secret;
  std::string mount;
  std::string run_folder;
  std::string working_folder;  // Of a user's program.
  std::string worker_memory;   // As Kubernetes spells it, such as 8Gi. By default, what the plan says.
  std::string server_memory;
  Index number = 1;  // See pods.h.
};

// Fills in the defaults, and refuses a mount that would not work. `inputs` are the files and folders that the
// pods read.
Deployment completed(Deployment deployment, const std::vector<std::string>& inputs, Console& console);

}  // namespace congru
