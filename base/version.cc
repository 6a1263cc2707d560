#include "base/version.h"

namespace congru {

std::string version() { return CONGRU_VERSION; }

}  // namespace congru
