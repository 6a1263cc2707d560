#include <nanobind/stl/string.h>

#include "base/version.h"
#include "python/bindings.h"

NB_MODULE(_core, module) {  // NOLINT: the macro defines Python's global entry point.
  // Objects that are still alive at exit are no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = congru::version();
  congru::python::bind_data(module);
  congru::python::bind_lookup(module);
  congru::python::bind_watched_arrays(module);
  congru::python::bind_store(module);
  congru::python::bind_predictor(module);
  congru::python::bind_saved(module);
}
