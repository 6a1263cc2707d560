#pragma once

#include "worker/kind.h"

namespace congru {

std::unique_ptr<Kind> language_kind();
std::unique_ptr<Kind> classifier_kind();
std::unique_ptr<Kind> recommender_kind();
std::unique_ptr<Kind> translator_kind();

}  // namespace congru
