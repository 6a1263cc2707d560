#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/net/secret.h"
#include "runtime/run_folder.h"

// What an agent needs to find a scheduler and be let in, as the run folder and the environment hold it.

namespace congru {

constexpr const char* kSecretVariable = "CONGRU_SECRET";

struct SchedulerContact {
  RunId run = 0;
  std::string address;  // As `congru join` takes it.
};

// Writes scheduler.json into the run folder, and removes it when this is destroyed.
class ContactFile {
 public:
  ContactFile(const RunFolder& folder, const SchedulerContact& contact);
  ContactFile(const ContactFile&) = delete;
  ~ContactFile();

 private:
  Path path_;
};

// Its `run` is 0 if the file is missing or unreadable.
SchedulerContact read_contact(const RunFolder& folder);

std::optional<Secret> secret_in_environment();
// Kubernetes lets the group read every file of a volume that has an fsGroup.
enum class SecretReaders : bool { kOwner, kOwnerAndGroup };
// A file that anyone else may read is a UsageError.
Secret read_secret(const Path& path, SecretReaders readers);
// The secret in the run folder. The first call makes it.
Secret secret_in(const RunFolder& folder, SecretReaders readers);

}  // namespace congru
