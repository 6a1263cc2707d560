#pragma once

#include <map>
#include <optional>
#include <string>

#include "comm/messages.h"

namespace congru {

// What a rank has declared, in words, by what they are about.
using Facts = std::map<std::string, std::string>;

// Those that saved weights and optimizer state depend on. They are part of the format of a save.
Facts stored_facts(const Declare& declare);
Facts all_facts(const Declare& declare);

// The first one, as a sentence that calls the two by their names.
std::optional<std::string> difference(const Facts& one, std::string_view its_name, const Facts& other,
                                      std::string_view other_name);

}  // namespace congru
