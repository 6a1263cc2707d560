#pragma once

#include <string>
#include <vector>

#include "comm/layout.h"

namespace congru {

// The key in an exported model's metadata that holds its step.
constexpr const char* kStepMetadata = "step";

// Writes a checkpoint's weights under PyTorch's names and shapes. It streams, and holds a few MiB at most.
void export_model(const Layout& layout, const std::vector<std::string>& checkpoint_files, Index step,
                  const Path& path);

}  // namespace congru
