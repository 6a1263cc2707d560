#pragma once

#include "worker/kind.h"

namespace congru {

std::unique_ptr<Kind> language_kind(const Job& job);
std::unique_ptr<Kind> classifier_kind(const Job& job);
std::unique_ptr<Kind> recommender_kind(const Job& job);
std::unique_ptr<Kind> translator_kind(const Job& job);

}  // namespace congru
