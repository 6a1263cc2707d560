#pragma once

#include <map>
#include <optional>
#include <string>

#include "comm/messages.h"

namespace congru {

// What a rank has declared, in words, by what they are about.
using Description = std::map<std::string, std::string>;

// Those that saved weights and optimizer state depend on. They are part of the format of a save.
Description describe_stored(const Declare& declare);
Description describe_all(const Declare& declare);

// The first one, as a sentence that calls the two by their names.
std::optional<std::string> difference(const Description& one, std::string_view its_name,
                                      const Description& other, std::string_view other_name);

}  // namespace congru
