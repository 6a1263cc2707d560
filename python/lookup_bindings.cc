#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "ops/finite.h"
#include "python/bindings.h"
#include "python/lookup.h"
#include "python/tensors.h"

namespace congru::python {
namespace {

using Lookups = std::vector<Lookup*>;

// A look-up may outlive this.
struct TableHandle {
  std::shared_ptr<Table> table;
  Tensors tensors;
};

Bags::Given in_bags(const std::string& name, const Tensors::Numbers& ids,
                    const std::optional<Tensors::Numbers>& offsets, bool has_last_offset) {
  if (ids.dimensions == 2 && !offsets) return {.ids = ids.values, .count = ids.length};
  if (ids.dimensions != 1 || !offsets || offsets->dimensions != 1)
    throw std::invalid_argument(
        fmt::format("\"{}\" takes ids of two dimensions, or ids and offsets of one each", name));
  Ids starts = offsets->values;
  if (has_last_offset && (starts.empty() || starts.back() != ids.length))
    throw std::invalid_argument(
        fmt::format("\"{}\" has include_last_offset, so its offsets must end with {}", name, ids.length));
  if (has_last_offset) starts = starts.first(starts.size() - 1);
  return {ids.values, starts, std::ssize(starts)};
}

// The mode "rows" is an Embedding's, and "hint" a bag's hint. In both, each id is a bag.
void make(Lookup* room, const TableHandle& handle, nb::handle given_ids, nb::handle given_offsets,
          const std::optional<Array>& weights, std::string_view mode, bool has_last_offset,
          std::optional<Index> padding) {
  const Table& table = *handle.table;
  const Tensors::Numbers ids = handle.tensors.numbers(given_ids, table.name, "ids");
  std::optional<Tensors::Numbers> offsets;
  if (!given_offsets.is_none()) offsets = handle.tensors.numbers(given_offsets, table.name, "offsets");
  Bags::Given given = mode == "rows" || mode == "hint"
                          ? Bags::Given{.ids = ids.values, .count = std::ssize(ids.values)}
                          : in_bags(table.name, ids, offsets, has_last_offset);
  given.mode = mode == "max" ? Bags::kMax : mode == "mean" ? Bags::kMean : Bags::kSum;
  if (weights && weights->size() != ids.values.size()) throw nb::value_error("each id must have a weight");
  if (weights) given.weights = on_host<float>(*weights, "the per_sample_weights").data();
  // As torch's Embedding, a fixed table reads its padding row.
  const bool reads_padding = mode == "rows" && table.rows > 0;
  if (!reads_padding) given.padding = padding;
  new (room) Lookup(handle.table, given, reads_padding ? padding : std::nullopt);
}

Ids distinct_of(Lookup& lookup) {
  lookup.sort_ids();
  return lookup.bags().distinct();
}

void set_rows(Lookup& lookup, const Array& rows) {
  const auto values = on_host<float>(rows, "the rows");
  if (std::ssize(values) != lookup.rows().size())
    throw nb::value_error("a look-up takes a row for each distinct id");
  std::ranges::copy(values, lookup.rows().data);
}

void write_weight_gradient(Lookup& lookup, const Array& out_gradient, const WritableArray& gradient) {
  const auto of_bags = on_host<float>(out_gradient, "the gradient");
  check_array<float>(gradient, "the weights' gradient", false);
  const ConstMatrix values{of_bags.data(), lookup.bags().count(), lookup.table().width};
  if (std::ssize(of_bags) != values.size() || std::cmp_not_equal(gradient.size(), lookup.bags().given_ids()))
    throw nb::value_error("the gradients must have a row for each bag, and a place for each id");
  lookup.bags().weight_gradient(lookup.rows(), values,
                                {static_cast<float*>(gradient.data()), gradient.size()});
}

// For look-ups that another device pools as one: their rows' values, their ids, and their bags.
std::tuple<Index, Index, Index> joined_sizes(const Lookups& lookups) {
  std::tuple<Index, Index, Index> sizes;
  for (Lookup* lookup : lookups) {
    std::get<0>(sizes) += lookup->rows().size();
    std::get<1>(sizes) += std::ssize(lookup->bags().ids());
    std::get<2>(sizes) += lookup->bags().count();
  }
  return sizes;
}

// `numbers` gets each id's place among the rows, each bag's start, and, if there is room, each id's position
// among those that were given.
void join(const Lookups& lookups, const WritableArray& rows, const WritableArray& numbers) {
  check_array<float>(rows, "the rows", false);
  check_array<Index>(numbers, "the places", false);
  const auto [floats, ids, bags] = joined_sizes(lookups);
  const bool has_positions = std::cmp_equal(numbers.size(), 2 * ids + bags);
  if (std::cmp_not_equal(rows.size(), floats) ||
      (!has_positions && std::cmp_not_equal(numbers.size(), ids + bags)))
    throw nb::value_error("the arrays must have the sizes that joined_sizes gives");
  auto* values = static_cast<float*>(rows.data());
  auto* const places = static_cast<Index*>(numbers.data());
  Index* starts = places + ids;
  Index entries = 0;
  Index rows_before = 0;
  Index given_before = 0;
  for (Lookup* lookup : lookups) {
    Bags& own = lookup->bags();
    values = std::copy_n(lookup->rows().data, lookup->rows().size(), values);
    for (const Index start : own.starts().first(own.count())) *starts++ = entries + start;
    for (Index entry = 0; entry < std::ssize(own.ids()); ++entry, ++entries) {
      places[entries] = rows_before + own.index().places()[entry];
      if (has_positions) places[ids + bags + entries] = given_before + own.position_of(entry);
    }
    rows_before += lookup->rows().rows;
    given_before += own.given_ids();
    lookup->drop_rows();
  }
}

// The other way round, for those that `have_gradients`.
void add_joined_gradient(const Lookups& lookups, const std::vector<bool>& have_gradients,
                         const Array& joined) {
  std::span<const float> rest = on_host<float>(joined, "the gradient");
  for (std::size_t at = 0; at < lookups.size(); ++at) {
    const std::size_t size = lookups[at]->bags().distinct().size() * lookups[at]->table().width;
    if (size > rest.size()) throw nb::value_error("the gradient must have a row for each distinct id");
    const std::span<const float> own = std::exchange(rest, rest.subspan(size)).first(size);
    if (!have_gradients.at(at)) continue;
    const auto [gradient, write] = lookups[at]->room_for_gradient();
    for (std::size_t place = 0; place < size; ++place)
      gradient.data[place] = write == Write::kAdd ? gradient.data[place] + own[place] : own[place];
    lookups[at]->gradient_written(all_finite({gradient.data, size}));
  }
}

void backward_of(Pooler& pooler, const Tensors& tensors, const Lookups& lookups, const nb::list& gradients,
                 int threads) {
  if (gradients.size() != lookups.size()) throw nb::value_error("each look-up must have a gradient");
  std::vector<Tensors::Floats> owners;
  std::vector<ConstMatrix> values;
  for (const nb::handle gradient : gradients)
    values.push_back(owners.emplace_back(tensors.matrix(gradient)).values);
  backward(lookups, values, pooler, threads);
}

}  // namespace

void bind_lookup(nb::module_& module) {
  nb::class_<Tensors>(module, "Tensors").def(nb::init<nb::handle, nb::object, nb::object>());
  nb::class_<TableHandle>(module, "Table")
      .def("__init__",
           [](TableHandle* room, const std::string& name, Index rows, Index width, const Tensors& tensors) {
             new (room) TableHandle{std::make_shared<Table>(Table{name, rows, width}), tensors};
           });
  nb::class_<Lookup>(module, "Lookup")
      .def("__init__", &make, nb::arg("table"), nb::arg("ids").none(), nb::arg("offsets").none(),
           nb::arg("weights").none(), nb::arg("mode"), nb::arg("has_last_offset"), nb::arg("padding").none())
      .def_rw("known_only", &Lookup::known_only)
      .def_prop_ro("bags", [](const Lookup& lookup) { return lookup.bags().count(); })
      .def_prop_ro("mode",
                   [](const Lookup& lookup) {
                     return std::array{"sum", "mean", "max"}.at(lookup.bags().mode());
                   })
      .def("distinct",
           [](Lookup& lookup) {
             const Ids ids = distinct_of(lookup);
             return to_numpy(std::vector(ids.begin(), ids.end()));
           })
      .def(
          "gradient",
          [](const Lookup& lookup) {
            const ConstMatrix rows = lookup.gradient();
            return nb::ndarray<nb::numpy, const float>(
                rows.data, {static_cast<std::size_t>(rows.rows), static_cast<std::size_t>(rows.cols)});
          },
          nb::rv_policy::copy)
      .def("set_rows", &set_rows)
      .def("write_weight_gradient", &write_weight_gradient)
      .def("clear_gradient", &Lookup::clear_gradient);
  nb::class_<Pooler>(module, "Pooler")
      .def(nb::init())
      .def("sort_ids",
           [](Pooler& pooler, const Lookups& lookups, int threads) { sort_ids(lookups, pooler, threads); })
      .def("pool", [](Pooler& pooler, const Tensors& tensors, const Lookups& lookups, nb::handle out,
                      int threads) { pool(lookups, tensors.matrix(out).values, pooler, threads); })
      .def("backward", &backward_of);
  module.def("joined_sizes", &joined_sizes);
  module.def("join_lookups", &join);
  module.def("add_joined_gradient", &add_joined_gradient);
}

}  // namespace congru::python
