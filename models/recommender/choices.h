#pragma once

#include "models/init/chooser.h"

namespace congru::recommender {

// See Kind::suggest.
std::string choose_keys(const Chooser& choose);

}  // namespace congru::recommender
