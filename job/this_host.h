#pragma once

#include <string>

#include "job/job.h"

namespace congru {

std::string host_name();

// This machine as it is. It looks for GPUs unless the job will not use them.
Host this_host(DeviceChoice device, const std::string& spill_folder = "");

}  // namespace congru
