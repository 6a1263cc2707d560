#pragma once

#include <optional>
#include <string>

#include "comm/messages/messages.h"
#include "saves/schema.h"

namespace congru {

// The store's rule is only the default of each parameter.
Declare with_own_rules(Declare declare);

// In words, to tell users what differs.
Description describe(const Schema& schema);
Description describe_all(const Declare& declare);
Description describe_rates(const Declare& declare);

// The first difference, as a sentence that calls the two by their names.
std::optional<std::string> difference(const Description& one, std::string_view its_name,
                                      const Description& other, std::string_view other_name);

}  // namespace congru
