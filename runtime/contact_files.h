#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/secret.h"
#include "runtime/run_folder.h"

// What an agent needs to find a scheduler and be let in, as the run folder and the environment hold it.

namespace congru {

constexpr const char* kSecretVariable = "CONGRU_SECRET";

struct SchedulerContact {
  RunId run = 0;
  std::string address;  // As `congru join` takes it.
};

// Is in the run folder for as long as this lives.
class ContactFile {
 public:
  ContactFile(const RunFolder& folder, const SchedulerContact& contact);
  ContactFile(const ContactFile&) = delete;
  ~ContactFile();

 private:
  Path path_;
};

// For a file that another host may just have made.
bool has_appeared(const Path& path);
// With a run of 0 if there is none to read.
SchedulerContact read_contact(const RunFolder& folder);

std::optional<Secret> secret_in_environment();
// A file that others may read is a UsageError.
Secret read_secret(const Path& path);
// The run's own, which is made at the first call.
Secret secret_in(const RunFolder& folder);

}  // namespace congru
