#pragma once

#include "models/init/chooser.h"

namespace congru::translator {

// See Kind::suggest.
std::string choose_keys(const Chooser& choose);

}  // namespace congru::translator
