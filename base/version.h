#pragma once

#include <string>

namespace congru {

// Such as "0.1.0".
std::string version();

}  // namespace congru
