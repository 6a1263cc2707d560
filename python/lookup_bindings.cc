#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "python/arrays.h"
#include "python/bindings.h"
#include "python/lookup.h"

namespace congru::python {
namespace {

// A row for each bag. Only the rows may lie apart, as in a slice of a concatenation.
template <class Float, class Given>
MatrixView<Float> bags_in(const Given& array, const Lookup& lookup) {
  const bool fits = array.dtype() == nb::dtype<float>() && array.device_type() == nb::device::cpu::value &&
                    array.ndim() == 2 && std::cmp_equal(array.shape(0), lookup.bags()) &&
                    std::cmp_equal(array.shape(1), lookup.width()) &&
                    (array.stride(1) == 1 || lookup.width() == 1 || array.size() == 0);
  if (!fits) throw nb::type_error("a look-up takes float32 on the CPU, with a row for each bag");
  return {static_cast<Float*>(array.data()), lookup.bags(), lookup.width(), array.stride(0)};
}

void make(Lookup* room, const std::string& table, Index rows, Index width, const Array& ids,
          const std::optional<Array>& starts, const std::optional<Array>& weights, const std::string& mode,
          std::optional<Index> padding, const std::shared_ptr<SpareMemory>& spare) {
  Lookup::Arguments arguments{.table = table,
                              .rows = rows,
                              .width = width,
                              .ids = ids_in(ids, table),
                              .pooling = mode == "max"    ? Pooling::kMax
                                         : mode == "mean" ? Pooling::kMean
                                                          : Pooling::kSum,
                              .padding = padding};
  if (starts) arguments.starts = on_host<Index>(*starts, fmt::format("the offsets for \"{}\"", table));
  if (weights)
    arguments.weights = on_host<float>(*weights, fmt::format("the per_sample_weights for \"{}\"", table));
  const nb::gil_scoped_release unlocked;
  new (room) Lookup(arguments, spare);
}

void set_rows(Lookup& lookup, const Array& rows) {
  const auto values = on_host<float>(rows, "the rows");
  if (values.size() != lookup.rows().size())
    throw nb::value_error("a look-up takes a row for each distinct id");
  std::ranges::copy(values, lookup.rows().begin());
}

void pool(Lookup& lookup, const WritableArray& out) {
  check_array<float>(out, "the output", false);
  const Matrix target = bags_in<float>(out, lookup);
  const nb::gil_scoped_release unlocked;
  lookup.pool(target);
}

void backward(Lookup& lookup, const Array& gradient, const std::optional<WritableArray>& weight_gradient) {
  const ConstMatrix of_bags = bags_in<const float>(gradient, lookup);
  std::span<float> of_weights;
  if (weight_gradient) {
    check_array<float>(*weight_gradient, "the weights' gradient", false);
    if (std::cmp_not_equal(weight_gradient->size(), lookup.id_count()))
      throw nb::value_error("the weights' gradient has a place for each id");
    of_weights = {static_cast<float*>(weight_gradient->data()), weight_gradient->size()};
  }
  const nb::gil_scoped_release unlocked;
  lookup.backward(of_bags, of_weights);
}

}  // namespace

void bind_lookup(nb::module_& module) {
  nb::class_<SpareMemory>(module, "SpareMemory").def(nb::init());
  nb::class_<Lookup>(module, "Lookup")
      .def("__init__", &make, nb::arg("table"), nb::arg("rows"), nb::arg("width"), nb::arg("ids"),
           nb::arg("starts").none(), nb::arg("weights").none(), nb::arg("mode"), nb::arg("padding").none(),
           nb::arg("spare"))
      .def_prop_ro("bags", &Lookup::bags)
      .def("distinct",
           [](const Lookup& lookup) {
             return to_numpy({lookup.distinct().begin(), lookup.distinct().end()});
           })
      .def(
          "gradient",
          [](const Lookup& lookup) {
            return nb::ndarray<nb::numpy, const float>(
                lookup.gradient().data(),
                {lookup.distinct().size(), static_cast<std::size_t>(lookup.width())});
          },
          nb::rv_policy::copy)
      .def("set_rows", &set_rows)
      .def("pool", &pool)
      .def("backward", &backward, nb::arg("gradient"), nb::arg("weight_gradient").none())
      .def("clear_gradient", &Lookup::clear_gradient);
}

}  // namespace congru::python
