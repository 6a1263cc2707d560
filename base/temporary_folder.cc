#include "base/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace congru {
namespace {

Path make_folder_in(const Path& parent) {
  std::string name = std::filesystem::absolute(parent) / "congru-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw Error("cannot make a folder in {}: {}", parent.string(), std::generic_category().message(errno));
  }
  return name;
}

}  // namespace

TemporaryFolder::TemporaryFolder(const Path& parent) : folder_(make_folder_in(parent)) {}

}  // namespace congru
