#include "launch/kubernetes/deployment.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>

#include "base/checksum.h"
#include "base/version.h"
#include "job/values.h"
#include "launch/kubernetes/pods.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

bool is_under(const Path& path, const Path& folder) {
  return *full_folder_name(path).lexically_relative(folder).begin() != "..";
}

// A Service's name begins with a letter, and a pod's has 63 characters with all that is added to this. A text
// that must be changed for that gets a checksum of `identity`, so that two runs never get one name by it.
std::string object_name(const std::string& text, const std::string& identity) {
  constexpr std::size_t kLongest = 32;
  constexpr std::size_t kDigits = 6;
  std::string name;
  for (const char letter : ascii_lowercase(text))
    name += std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '-';
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name.front())) == 0) name.insert(0, "run-");
  if (name == text && name.size() <= kLongest && !name.ends_with('-')) return name;
  name.resize(std::min(name.size(), kLongest - kDigits - 1));
  name.erase(name.find_last_not_of('-') + 1);
  return name + "-" + Checksum().add(identity).digest().substr(0, kDigits);
}

// Where the file system that holds `path`, or would hold it, is mounted on this machine.
Path mount_point_of(Path path) {
  const auto device_of = [](const Path& existing) {
    struct stat status {};
    ::stat(existing.c_str(), &status);
    return status.st_dev;
  };
  while (!fs::exists(path)) path = path.parent_path();
  while (path != "/" && device_of(path.parent_path()) == device_of(path)) path = path.parent_path();
  return path;
}

// The first folder that every image needs, and that a volume at `mount` would hide. Or else null.
const char* hidden_by(const Path& mount) {
  for (const char* folder :
       {"/bin", "/dev", "/etc/congru", "/lib", "/lib64", "/opt/congru", "/proc", "/run", "/sbin", "/sys",
        "/tmp", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/var"}) {
    if (is_under(folder, mount)) return folder;
  }
  return nullptr;
}

Path default_mount(const Path& run_folder, const std::vector<std::string>& inputs, Console& console) {
  if (Path mounted = mount_point_of(run_folder); hidden_by(mounted) == nullptr) {
    console.say(
        fmt::format("the pods mount the volume at {}, where this machine has the run folder's file system",
                    mounted.string()));
    return mounted;
  }
  Path common = run_folder.parent_path();
  for (const std::string& input : inputs) {
    while (!is_under(input, common)) common = common.parent_path();
  }
  if (hidden_by(common) != nullptr) {
    throw UsageError(
        "cannot tell where the pods should mount the volume that holds {}; name that folder, as in --mount "
        "/data",
        run_folder.string());
  }
  console.warn(
      fmt::format("the pods mount the volume at {}, which holds the data and the run folder; if the top of "
                  "the volume is another folder, name it with --mount",
                  common.string()));
  return common;
}

void check_mount(const Deployment& deployment, const std::vector<std::string>& inputs, Console& console) {
  if (const char* folder = hidden_by(deployment.mount)) {
    throw UsageError(
        "a volume at {} would hide the image's {}; mount it at a folder of its own, as in --mount /data",
        deployment.mount, folder);
  }
  if (!is_url(deployment.run_folder) && !is_under(deployment.run_folder, deployment.mount)) {
    throw UsageError(
        "the run folder {} is not under --mount {}, so the pods would not share it; change --out or --mount",
        deployment.run_folder, deployment.mount);
  }
  const auto outside = std::ranges::find_if(
      inputs, [&](const std::string& input) { return !is_under(input, deployment.mount); });
  if (outside != inputs.end())
    console.warn(
        fmt::format("{} is not under --mount {}, so it must be in the image", *outside, deployment.mount));
}

}  // namespace

Deployment completed(Deployment deployment, const std::vector<std::string>& inputs, Console& console) {
  const Path run_folder = full_folder_name(deployment.run_folder);
  deployment.run_folder = run_folder;
  deployment.name = deployment.name.empty() ? object_name(run_folder.filename(), run_folder)
                                            : object_name(deployment.name, deployment.name);
  if (deployment.image.empty()) deployment.image = "congru:" + version();
  if (is_url(run_folder)) {
    deployment.secret = deployment.secret.empty() ? "congru" : deployment.secret;
    if (deployment.claim.empty() != deployment.mount.empty())
      throw UsageError("with a URL as --out the pods need no volume; for one, give both --claim and --mount");
    if (!deployment.mount.empty()) check_mount(deployment, inputs, console);
  } else {
    if (deployment.claim.empty()) deployment.claim = "congru";
    deployment.mount = deployment.mount.empty() ? default_mount(run_folder, inputs, console)
                                                : full_folder_name(deployment.mount);
    check_mount(deployment, inputs, console);
  }
  deployment.number = next_deployment(RunFolder(run_folder));
  return deployment;
}

}  // namespace congru
