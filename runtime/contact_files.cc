#include "runtime/contact_files.h"

#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/process.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr Index kLargestSecretFile = 4096;

}  // namespace

ContactFile::ContactFile(const RunFolder& folder, const SchedulerContact& contact) : path_(folder.contact()) {
  const nlohmann::json document = {{"format", kFormat}, {"run", contact.run}, {"address", contact.address}};
  write_atomically(path_, document.dump(2) + "\n");
}

ContactFile::~ContactFile() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

bool has_appeared(const Path& path) {
  // NFS remembers for a minute that a name was missing, unless its folder is opened again.
  const Path folder = fs::absolute(path).parent_path();
  std::error_code ignored;
  for (const Path& each : {folder.parent_path(), folder}) const fs::directory_iterator opened(each, ignored);
  return fs::exists(path, ignored);
}

SchedulerContact read_contact(const RunFolder& folder) {
  try {
    if (!has_appeared(folder.contact())) return {};
    const auto document = nlohmann::json::parse(read_file(folder.contact()));
    return {document.at("run"), document.at("address")};
  } catch (const Error&) {
    return {};
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

std::optional<Secret> secret_in_environment() {
  const std::string text = environment(kSecretVariable);
  return text.empty() ? std::nullopt : std::make_optional<Secret>(text, kSecretVariable);
}

Secret read_secret(const Path& path) {
  if (!fs::is_regular_file(path) || fs::file_size(path) > kLargestSecretFile)
    throw UsageError("{} is not a secret; name a file that holds one line of random text", path.string());
  if ((fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all)) != fs::perms::none) {
    throw UsageError("others may read the secret in {}; run `chmod 600` on it, or set {} instead",
                     path.string(), kSecretVariable);
  }
  return {read_file(path), path.string()};
}

Secret secret_in(const RunFolder& folder) {
  if (!fs::exists(folder.secret())) {
    // mkstemp's file is private from the start.
    std::string draft = folder.secret().string() + ".XXXXXX";
    ::close(::mkstemp(draft.data()));
    File file = File::append(draft);
    file.write(Secret::draw().text() + "\n");
    file.sync();
    fs::rename(draft, folder.secret());
  }
  return read_secret(folder.secret());
}

}  // namespace congru
