#pragma once

#include "comm/messages/role.h"

namespace congru::test {

// A dense parameter and a table on one server, with two slices.
inline Start small_start() {
  return {.job = {.train = {.slices = 2}, .cluster = {.servers = 1}},
          .model_info = {{{"dense", {2}}, {"table", {2, 1}, Storage::kRows}}},
          .servers = {{{server_id(0)}}}};
}

}  // namespace congru::test
