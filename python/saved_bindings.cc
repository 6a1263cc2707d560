#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/bindings.h"
#include "python/lookup.h"
#include "runtime/prediction/trained_model.h"
#include "saves/saved_folder.h"
#include "saves/top_rows.h"

namespace congru::python {
namespace {

struct Step {
  std::shared_ptr<const SavedStep> saved;
  std::map<std::string, Index, std::less<>> zero_rows;  // By table.

  void pull(std::string_view name, std::optional<Ids> ids, std::span<float> out) const {
    saved->pull(name, ids, out);
    const auto zero = zero_rows.find(name);
    if (zero == zero_rows.end()) return;
    const Index cols = saved->parameter(name).columns;
    for (Index at = 0; at < std::ssize(out) / cols; ++at) {
      if ((ids ? (*ids)[at] : at) == zero->second) std::fill_n(&out[at * cols], cols, 0.0F);
    }
  }
};

void pull_saved(const Step& step, std::string_view name, const std::optional<Array>& ids,
                const WritableArray& out) {
  const std::optional<Ids> wanted =
      ids ? std::optional(on_host<std::int64_t>(*ids, "the ids", name)) : std::nullopt;
  check_array<float>(out, "the room", false, name);
  const nb::gil_scoped_release unlocked;
  step.pull(name, wanted, {static_cast<float*>(out.data()), out.size()});
}

void fill_saved_lookups(const Step& step, const std::vector<Lookup*>& lookups) {
  std::vector<Matrix> rooms;
  for (Lookup* lookup : lookups) rooms.push_back(lookup->rows());
  const nb::gil_scoped_release unlocked;
  for (std::size_t at = 0; at < lookups.size(); ++at)
    step.pull(lookups[at]->table().name, lookups[at]->bags().distinct(),
              std::span(rooms[at].data, rooms[at].size()));
}

nb::tuple top(const Step& step, std::string_view name, const Array& queries, Index k, Index threads) {
  const auto values = on_host<float>(queries, "the queries", name);
  TopRows found;
  {
    const nb::gil_scoped_release unlocked;
    found = top_rows(*step.saved, name, values, k, threads);
  }
  return nb::make_tuple(found.count, to_numpy(std::move(found.ids)), to_numpy(std::move(found.scores)));
}

}  // namespace

void bind_saved(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Step>(module, "SavedStep")
      .def_prop_ro("step", [](const Step& step) { return step.saved->facts().step; })
      .def_prop_ro("digest", [](const Step& step) { return digest_of(step.saved->checkpoint().digests); })
      .def_prop_ro("is_of_old_format", [](const Step& step) { return step.saved->is_of_old_format(); })
      .def("read_as_zeros",
           [](Step& step, const std::string& name, Index row) { step.zero_rows[name] = row; })
      .def("names", [](const Step& step) { return step.saved->names(); })
      .def("has",
           [](const Step& step, const std::string& name) { return step.saved->schema().contains(name); })
      .def("columns",
           [](const Step& step, std::string_view name) { return step.saved->parameter(name).columns; })
      .def("is_for_any_id",
           [](const Step& step, std::string_view name) {
             return step.saved->parameter(name).kind == SavedParameter::kAnyId;
           })
      .def("shape", [](const Step& step, std::string_view name) { return step.saved->shape(name); })
      .def("ids",
           [](const Step& step, std::string_view name) {
             return to_numpy([&] {
               const nb::gil_scoped_release unlocked;
               return step.saved->ids(name);
             }());
           })
      .def("pull", &pull_saved, nb::arg("name"), nb::arg("ids").none(), nb::arg("out"))
      .def("fill_lookups", &fill_saved_lookups)
      .def("top", &top);
  nb::class_<SavedFolder>(module, "SavedFolder")
      .def(
          "__init__",
          [](SavedFolder* room, const Path& folder) {
            new (room) SavedFolder(folder, options_for_saves(folder), warn_in_python);
          },
          Unlocked())
      .def("current", [](const SavedFolder& folder) { return Step{folder.current()}; })
      .def(
          "newer",
          [](const SavedFolder& folder) {
            Step step{folder.newer()};
            return step.saved ? std::optional(std::move(step)) : std::nullopt;
          },
          Unlocked())
      .def("move_to", [](SavedFolder& folder, const Step& step) { return folder.move_to(step.saved); });
}

}  // namespace congru::python
