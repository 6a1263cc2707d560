#include "launch/version.h"

namespace congru {

std::string version() { return CONGRU_VERSION; }

}  // namespace congru
