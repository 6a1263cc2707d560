#pragma once

#include <nanobind/nanobind.h>

#include <string>

// The parts of the module congru._core. congru/_core.pyi has their types.

namespace congru::python {

void bind_store(nanobind::module_& module);
void bind_data(nanobind::module_& module);
void bind_lookup(nanobind::module_& module);
void bind_watched_arrays(nanobind::module_& module);
void bind_predictor(nanobind::module_& module);
void bind_saved(nanobind::module_& module);

// It takes Python's lock.
inline void warn_in_python(const std::string& remark) {
  const nanobind::gil_scoped_acquire locked;
  if (PyErr_WarnEx(PyExc_UserWarning, remark.c_str(), 2) != 0) throw nanobind::python_error();
}

}  // namespace congru::python
