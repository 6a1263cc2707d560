#include "runtime/contact_files.h"

#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/process.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr int kContactFormat = 1;
constexpr Index kLargestSecretFile = 4096;

}  // namespace

ContactFile::ContactFile(const RunFolder& folder, const SchedulerContact& contact) : path_(folder.contact()) {
  const nlohmann::json document = {
      {"format", kContactFormat}, {"run", contact.run}, {"address", contact.address}};
  write_atomically(path_, document.dump(2) + "\n");
}

ContactFile::~ContactFile() {
  std::error_code ignored;
  fs::remove(path_, ignored);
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

Secret read_secret(const Path& path, SecretReaders readers) {
  if (!fs::is_regular_file(path) || fs::file_size(path) > kLargestSecretFile)
    throw UsageError("{} is not a secret; name a file that holds one line of random text", path.string());
  const fs::perms group = readers == SecretReaders::kOwner ? fs::perms::group_all : fs::perms::none;
  if ((fs::status(path).permissions() & (group | fs::perms::others_all)) != fs::perms::none) {
    throw UsageError("others may read the secret in {}; run `chmod 600` on it, or set {} instead",
                     path.string(), kSecretVariable);
  }
  return {read_file(path), path.string()};
}

Secret secret_in(const RunFolder& folder, SecretReaders readers) {
  if (!has_appeared(folder.secret())) {
    // mkstemp's file is private from the start.
    std::string draft = folder.secret().string() + ".XXXXXX";
    ::close(::mkstemp(draft.data()));
    File file = File::append(draft);
    file.write(Secret::draw().text() + "\n");
    file.sync();
    file.close();
    rename_path(draft, folder.secret());
  }
  return read_secret(folder.secret(), readers);
}

}  // namespace congru
