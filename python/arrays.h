#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>
#include <vector>

#include "library/congru/store.h"

// Arrays of NumPy, PyTorch or any other library that has DLPack. None is copied. One of another type or
// layout is a TypeError that says what it was given for.

namespace congru::python {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro>;
using WritableArray = nb::ndarray<>;

template <class Element, class Given>
void check_array(const Given& array, std::string_view what, bool may_be_on_gpu, std::string_view name = "") {
  const auto refuse = [&](std::string_view fault) {
    const std::string whose = name.empty() ? "" : fmt::format(" for \"{}\"", name);
    throw nb::type_error(fmt::format("{}{} must be {}", what, whose, fault).c_str());
  };
  if (array.dtype() != nb::dtype<Element>()) refuse(std::is_same_v<Element, float> ? "float32" : "int64");
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  if (on_gpu && !may_be_on_gpu) refuse("on the CPU");
  std::int64_t stride = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0 && array.size() > 0; stride *= array.shape(axis)) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) refuse("contiguous, row after row");
  }
}

template <class Element>
std::span<const Element> on_host(const Array& array, std::string_view what, std::string_view name = "") {
  check_array<Element>(array, what, false, name);
  return {static_cast<const Element*>(array.data()), array.size()};
}

inline Store::Rows ids_in(const Array& array, std::string_view name) {
  return on_host<std::int64_t>(array, "the ids", name);
}

template <class Float, class Given>
StoreMemory<Float> values_in(const Given& array, std::string_view name) {
  check_array<float>(array, "the values", true, name);
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  return {static_cast<Float*>(array.data()), array.size(),
          on_gpu ? std::optional(array.device_id()) : std::nullopt};
}

template <class Element>
nb::ndarray<nb::numpy, Element> to_numpy(std::vector<Element> elements) {
  auto* const owned = new std::vector<Element>(std::move(elements));
  const nb::capsule owner(owned,
                          [](void* vector) noexcept { delete static_cast<std::vector<Element>*>(vector); });
  return {owned->data(), {owned->size()}, owner};
}

}  // namespace congru::python
