#pragma once

#include "ops/device.h"
#include "ops/row_index.h"

// Device::upload_ahead, for lists of ids.

namespace congru {

inline void upload_ahead(Device& device, Ids ids) { device.upload_ahead(std::as_bytes(ids)); }

// What looking its rows up, and merging and adding their gradients, will need.
inline void upload_ahead(Device& device, const RowIndex& index) {
  for (const Ids list : {index.ids(), index.order(), index.starts(), index.distinct()})
    upload_ahead(device, list);
}

}  // namespace congru
