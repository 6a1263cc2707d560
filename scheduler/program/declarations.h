#pragma once

#include <optional>
#include <string>

#include "comm/messages/messages.h"

namespace congru {

// What saved weights and optimizer state depend on. This is part of the format of a save.
Description describe_stored(const Declare& declare);
Description describe_all(const Declare& declare);
// Of the parameters that have rules of their own.
Description describe_rates(const Declare& declare);

// The description of a save of that format, as `declared` would word it where the two mean the same.
Description in_todays_words(const Description& saved, int format, const Description& declared);

// How a parameter compares with a save.
enum class Fit { kWhole, kWithoutState, kNone };
Fit fit_of(const std::string& name, const Description& declared, const Description& saved);
std::vector<std::string> parameter_names(const Description& description);

// Leaves out the parameters that `declared` has gained over `saved`, and gives a table that has grown its
// saved size.
Description before_growth(Description declared, const Description& saved);

// The first difference, as a sentence that calls the two by their names.
std::optional<std::string> difference(const Description& one, std::string_view its_name,
                                      const Description& other, std::string_view other_name);

}  // namespace congru
