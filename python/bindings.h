#pragma once

#include <nanobind/nanobind.h>

// The parts of the module congru._core. congru/_core.pyi has their types.

namespace congru::python {

void bind_store(nanobind::module_& module);
void bind_data(nanobind::module_& module);
void bind_lookup(nanobind::module_& module);
void bind_watched_arrays(nanobind::module_& module);
void bind_predictor(nanobind::module_& module);

}  // namespace congru::python
