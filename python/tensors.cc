#include "python/tensors.h"

#include <nanobind/stl/string.h>

namespace congru::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

Index item_of(nb::handle tuple, Index place) {
  return nb::cast<Index>(nb::handle(PyTuple_GET_ITEM(tuple.ptr(), place)));
}

}  // namespace

Tensors::Tensors(nb::handle torch, nb::object as_numbers, nb::object as_floats)
    : tensor_(torch.attr("Tensor")),
      int64_(torch.attr("int64")),
      float32_(torch.attr("float32")),
      as_numbers_(std::move(as_numbers)),
      as_floats_(std::move(as_floats)),
      dtype_(interned("dtype")),
      is_cpu_(interned("is_cpu")),
      is_neg_(interned("is_neg")),
      is_contiguous_(interned("is_contiguous")),
      data_ptr_(interned("data_ptr")),
      shape_(interned("shape")),
      stride_(interned("stride")) {}

void* Tensors::data_of(nb::handle given, nb::handle type) const try {
  if (!given.type().is(tensor_) || !nb::getattr(given, dtype_).is(type) ||
      !nb::getattr(given, is_cpu_).is(Py_True))
    return nullptr;
  return PyLong_AsVoidPtr(given.attr(data_ptr_)().ptr());
} catch (const nb::python_error&) {
  return nullptr;  // It has no memory of its own, as under vmap.
}

Tensors::Numbers Tensors::numbers(nb::handle given, const std::string& table, const char* what) const {
  if (const void* data = data_of(given, int64_);
      data != nullptr && given.attr(is_contiguous_)().is(Py_True)) {
    const nb::object shape = nb::getattr(given, shape_);
    const Index dimensions = PyTuple_GET_SIZE(shape.ptr());
    Index count = 1;
    for (Index axis = 0; axis < dimensions; ++axis) count *= item_of(shape, axis);
    return {nb::borrow(given), Ids(static_cast<const Index*>(data), count), dimensions,
            dimensions > 0 ? item_of(shape, 0) : 1};
  }
  nb::object owner = as_numbers_(table, what, given);
  const auto array = nb::cast<Array>(owner);
  return {std::move(owner), ids_in(array, table), static_cast<Index>(array.ndim()),
          array.ndim() > 0 ? static_cast<Index>(array.shape(0)) : 1};
}

Tensors::Floats Tensors::matrix(nb::handle given) const {
  if (void* data = data_of(given, float32_); data != nullptr && given.attr(is_neg_)().is(Py_False)) {
    const nb::object shape = nb::getattr(given, shape_);
    const nb::object stride = given.attr(stride_)();
    if (PyTuple_GET_SIZE(shape.ptr()) == 2 && item_of(stride, 1) == 1)
      return {nb::borrow(given),
              {static_cast<float*>(data), item_of(shape, 0), item_of(shape, 1), item_of(stride, 0)}};
  }
  nb::object owner = as_floats_(given);
  const auto array = nb::cast<WritableArray>(owner);
  check_array<float>(array, "a look-up's values", false);
  if (array.ndim() != 2) throw nb::type_error("a look-up's values must have two dimensions");
  return {std::move(owner),
          {static_cast<float*>(array.data()), static_cast<Index>(array.shape(0)),
           static_cast<Index>(array.shape(1))}};
}

}  // namespace congru::python
