#include <malloc.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "base/process.h"
#include "ops/finite.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/lookup.h"

namespace congru::python {
namespace {

// As in a rank of `congru run`: each step frees its gradients, and fresh pages for the next would cost more
// than the update.
void keep_freed_memory() {
  if (!environment("MALLOC_MMAP_THRESHOLD_").empty() || !environment("MALLOC_TRIM_THRESHOLD_").empty())
    return;
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

// The script's line, and not one of the packages' that it has called.
Place place_in_script() {
  const nb::gil_scoped_acquire locked;
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame && !frame.is_none(); frame = frame.attr("f_back")) {
    const std::string module = nb::str(frame.attr("f_globals").attr("get")("__name__")).c_str();
    const std::string package = module.substr(0, module.find('.'));
    if (package != "congru" && package != "torch" && package != "contextlib" && package != "tqdm")
      return {nb::cast<std::filesystem::path>(frame.attr("f_code").attr("co_filename")).native(),
              nb::cast<int>(frame.attr("f_lineno"))};
  }
  return {};
}

std::string from_bytes(const nb::object& object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

nb::bytes to_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

// A forked child, such as a DataLoader's worker, has a copy of the Store but none of its threads. It must
// neither use nor close it.
class OwnStore {
 public:
  explicit OwnStore(StoreOptions options) {
    options.on_wait = [] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    };
    store_ = std::make_unique<Store>(options);
    keep_freed_memory();
  }
  OwnStore(const OwnStore&) = delete;
  ~OwnStore() {
    if (is_in_a_child()) {
      std::ignore = loop_.release();
      std::ignore = store_.release();
      return;
    }
    const nb::gil_scoped_release unlocked;
    loop_.reset();
    store_.reset();
  }

  bool is_in_a_child() const { return ::getpid() != owner_; }
  Store& get() {
    if (is_in_a_child())
      throw StoreError(
          "the store belongs to the process that made it; use it there, and not in a DataLoader's worker");
    return *store_;
  }

  std::pair<Index, Index> enter_loop(std::int64_t count, const LoopOptions& options) {
    Store::Loop loop = get().steps(count, options, place_in_script());
    loop_ = std::make_unique<Store::Loop>(std::move(loop));
    return {loop_->first_step(), loop_->slices()};
  }
  std::pair<Index, Index> own_slices() const {
    return loop_ ? loop_->own_slices() : std::pair<Index, Index>{};
  }
  std::optional<std::pair<std::int64_t, std::int64_t>> next_slice() {
    get();
    const std::optional<Store::Work> work = loop_ ? loop_->next() : std::nullopt;
    return work ? std::optional(std::pair(work->step, work->slice)) : std::nullopt;
  }
  // A generator cannot tell `break` from an exception, and after an exception no other rank should take over.
  void leave_loop() {
    if (is_in_a_child() || !loop_) return;
    const std::unique_ptr<Store::Loop> loop = std::move(loop_);
    const nb::gil_scoped_release unlocked;
    loop->leave_later();
  }

 private:
  pid_t owner_ = ::getpid();
  std::unique_ptr<Store> store_;
  std::unique_ptr<Store::Loop> loop_;
};

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

// A method of Store whose arguments need no checks here. Other threads run while it waits.
template <class Result, class... Arguments>
auto forwarded(Result (Store::*method)(Arguments...)) {
  return [method](OwnStore& store, std::conditional_t<std::is_same_v<Arguments, std::string_view>,
                                                      const std::string&, Arguments>... arguments) {
    const nb::gil_scoped_release unlocked;
    return (store.get().*method)(arguments...);
  };
}

std::optional<Store::Rows> rows_in(const std::optional<Array>& ids, const std::string& name) {
  return ids ? std::optional(ids_in(*ids, name)) : std::nullopt;
}

[[noreturn]] void refuse_gradient(const std::string& name) {
  throw StoreError(fmt::format(
      "the gradient of \"{}\" holds NaN or infinity; lower the rate, or check the loss and the data", name));
}

void declare(OwnStore& store, const std::string& name, Index rows, Index columns, bool table, float bound,
             const std::optional<Array>& values, std::optional<Index> padding_row, bool has_fixed_shape) {
  Store::Initial initial{.bound = bound, .padding_row = padding_row, .has_fixed_shape = has_fixed_shape};
  if (values) initial.values = values_in<const float>(*values, name);
  const nb::gil_scoped_release unlocked;
  table ? store.get().declare_table(name, rows, columns, initial)
        : store.get().declare_dense(name, rows, columns, initial);
}

void pull(OwnStore& store,
          const std::vector<std::tuple<std::string, std::optional<Array>, WritableArray>>& all,
          bool known_only, int state) {
  std::vector<Store::Wanted> wanted;
  for (const auto& [name, ids, out] : all)
    wanted.push_back({name, rows_in(ids, name), values_in<float>(out, name), known_only, state});
  const nb::gil_scoped_release unlocked;
  store.get().pull_all(wanted);
}

void push(OwnStore& store, const std::string& name, const std::optional<Array>& ids, const Array& values) {
  const Store::Gradient gradient{values_in<const float>(values, name), rows_in(ids, name)};
  const nb::gil_scoped_release unlocked;
  store.get().push_all(name, {gradient});
}

bool send_ahead(OwnStore& store, const std::string& name, const Array& values) {
  const Store::Values whole = values_in<const float>(values, name);
  const nb::gil_scoped_release unlocked;
  return store.get().send_ahead(name, whole);
}

void assign(OwnStore& store, const std::string& name, const std::optional<Array>& ids, const Array& values) {
  const Store::Gradient given{values_in<const float>(values, name), rows_in(ids, name)};
  const nb::gil_scoped_release unlocked;
  const Place place = place_in_script();
  given.rows ? store.get().assign(name, *given.rows, given.values, place)
             : store.get().assign(name, given.values, place);
}

// Without `part`, it is once(). `reduce` gives the value and its figures.
nb::bytes find_value(OwnStore& store, const std::optional<nb::callable>& part, const nb::callable& reduce,
                     const DataFacts& data) {
  std::exception_ptr raised;
  // The other ranks get the exception's last line, and this one the exception.
  const auto locked = [&](const auto& call) {
    const nb::gil_scoped_acquire lock;
    try {
      return call();
    } catch (const nb::python_error& error) {
      raised = std::current_exception();
      throw StoreError(nb::repr(error.value()).c_str());
    }
  };
  const auto reduce_parts = [&](std::vector<std::string> parts) {
    return locked([&] {
      nb::list all;
      for (std::string& one : parts) all.append(to_bytes(std::exchange(one, {})));
      const nb::object result = reduce(all);
      return Store::Result{from_bytes(result[0]), nb::cast<Figures>(result[1])};
    });
  };
  std::string value;
  try {
    const nb::gil_scoped_release unlocked;
    value = part ? store.get().evaluate([&] { return locked([&] { return from_bytes((*part)()); }); },
                                        reduce_parts, data, place_in_script())
                 : store.get().once([&] { return reduce_parts({}).value; }, place_in_script());
  } catch (const StoreError&) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
  return to_bytes(value);
}

void edit(OwnStore& store, const std::string& name, const std::optional<Array>& ids, const Array& values,
          int state) {
  const Store::Gradient given{values_in<const float>(values, name), rows_in(ids, name)};
  const nb::gil_scoped_release unlocked;
  store.get().edit(name, given.rows, given.values, state);
}

void set_groups(OwnStore& store,
                const std::vector<std::pair<std::vector<std::string>, ParameterRule>>& given) {
  std::vector<RuleGroup> groups;
  groups.reserve(given.size());
  for (const auto& [names, rule] : given) groups.push_back({names, rule});
  store.get().set_groups(groups);
}

void fill_lookups(OwnStore& store, const std::vector<Lookup*>& lookups) {
  std::vector<Store::Wanted> wanted;
  wanted.reserve(lookups.size());
  for (Lookup* lookup : lookups) {
    const Matrix rows = lookup->rows();
    wanted.push_back({lookup->table().name, lookup->bags().distinct(), std::span(rows.data, rows.size()),
                      lookup->known_only});
  }
  const nb::gil_scoped_release unlocked;
  store.get().pull_all(wanted);
}

void prefetch_lookups(OwnStore& store, const std::vector<Lookup*>& lookups) {
  std::vector<Store::Hint> hints;
  for (const Lookup* lookup : lookups)
    hints.push_back({lookup->table().name, lookup->bags().distinct(), lookup->known_only});
  {
    const nb::gil_scoped_release unlocked;
    store.get().prefetch_all(hints);
  }
  for (Lookup* lookup : lookups) lookup->leave_for_later();
}

void prefetch(OwnStore& store, const std::vector<std::pair<std::string, Array>>& all, bool known_only) {
  std::vector<Store::Hint> hints;
  for (const auto& [name, ids] : all) hints.push_back({name, ids_in(ids, name), known_only});
  const nb::gil_scoped_release unlocked;
  store.get().prefetch_all(hints);
}

// All or none: a caller may go on without a gradient that is not finite. `before` is called once they have
// passed.
void push_and_step(OwnStore& store, const std::vector<Lookup*>& lookups,
                   const std::vector<std::tuple<std::string, std::optional<Array>, Array>>& others,
                   double weight, const nb::callable& before) {
  std::vector<Store::NamedGradient> gradients;
  gradients.reserve(lookups.size() + others.size());
  for (const Lookup* lookup : lookups) {
    if (!lookup->has_finite_gradient()) refuse_gradient(lookup->table().name);
    const ConstMatrix rows = lookup->gradient();
    gradients.push_back(
        {lookup->table().name, {std::span(rows.data, rows.size()), lookup->bags().distinct()}});
  }
  for (const auto& [name, ids, array] : others) {
    const Store::Values values = values_in<const float>(array, name);
    if (!values.gpu && !all_finite({values.data, values.size})) refuse_gradient(name);
    gradients.push_back({name, {values, rows_in(ids, name)}});
  }
  before();
  const nb::gil_scoped_release unlocked;
  store.get().push_and_step(gradients, weight);
}

void bind_rule(nb::module_& module) {
  using Rule = StoreOptions::Rule;
  nb::enum_<Rule>(module, "Kind")
      .value("SGD", Rule::kSgd)
      .value("ADAM", Rule::kAdam)
      .value("ADAGRAD", Rule::kAdagrad)
      .value("ADADELTA", Rule::kAdadelta)
      .value("ADD", Rule::kAdd)
      .value("ASSIGN", Rule::kAssign)
      .value("ROW_WISE_ADAGRAD", Rule::kRowWiseAdagrad);
  const ParameterRule usual;
  nb::class_<ParameterRule>(module, "Rule")
      .def(nb::init<Rule, double, double, double, double, bool, double, double, std::optional<double>, double,
                    double, bool, bool>(),
           nb::arg("kind"), nb::arg("rate"), nb::arg("momentum") = 0, nb::arg("weight_decay") = 0,
           nb::arg("dampening") = 0, nb::arg("nesterov") = false, nb::arg("beta1") = usual.beta1,
           nb::arg("beta2") = usual.beta2, nb::arg("epsilon") = nb::none(), nb::arg("rate_decay") = 0,
           nb::arg("initial_accumulator") = 0, nb::arg("maximize") = false, nb::arg("decoupled") = true);
}

}  // namespace

void bind_store(nb::module_& module) {
  const nb::exception<StoreError> refused(module, "StoreError", PyExc_ValueError);
  const nb::exception<PeerLost> lost(module, "PeerLost", PyExc_RuntimeError);
  bind_rule(module);
  module.def("fail_at_exit", &fail_at_exit);
  module.def("place_in_script", [] { return place_in_script().words; });
  nb::class_<OwnStore>(module, "Store")
      // Every parameter has a rule of its own, so the store's rate is a factor on theirs.
      .def("__init__",
           [](OwnStore* room, double clip, int staleness, std::uint32_t seed, bool follows_seed,
              bool chooses_seed) {
             new (room) OwnStore({.rate = 1,
                                  .clip = clip,
                                  .staleness = staleness,
                                  .seed = seed,
                                  .follows_seed = follows_seed,
                                  .chooses_seed = chooses_seed});
           })
      .def_prop_ro("is_in_a_child", &OwnStore::is_in_a_child)
      .def_prop_ro("rank", [](OwnStore& store) { return store.get().rank(); })
      .def_prop_ro("workers", [](OwnStore& store) { return store.get().workers(); })
      .def_prop_ro("gpus", [](OwnStore& store) { return store.get().gpus(); })
      .def("declare", &declare, nb::arg("name"), nb::arg("rows"), nb::arg("columns"), nb::arg("table"),
           nb::arg("bound"), nb::arg("values").none(), nb::arg("padding_row").none(),
           nb::arg("has_fixed_shape"))
      .def("declare_any_id_table",
           [](OwnStore& store, const std::string& name, Index columns, float bound, Index min_count,
              Index max_rows, Index max_idle_steps) {
             store.get().declare_any_id_table(name, columns, {bound, min_count, max_rows, max_idle_steps});
           })
      .def("set_rule", forwarded(&Store::set_rule))
      .def("keep_in_bf16",
           [](OwnStore& store, std::string_view name) { store.get().set_storage(name, RowStorage::kBf16); })
      .def("set_form", forwarded(&Store::set_form))
      .def(
          "draw_rows",
          [](OwnStore& store, const std::string& name, bool normal, double mean, double spread, double lowest,
             double highest) {
            store.get().draw_rows(name, {normal, mean, spread, lowest, highest});
          },
          Unlocked())
      .def("set_groups", &set_groups, Unlocked())
      .def("updates", forwarded(&Store::updates))
      .def("changed", forwarded(&Store::changed))
      .def("set_updates", forwarded(&Store::set_updates))
      .def("seed", forwarded(&Store::seed))
      .def("edit", &edit, nb::arg("name"), nb::arg("ids").none(), nb::arg("values"), nb::arg("state") = 0)
      .def("pull", &pull, nb::arg("wanted"), nb::arg("known_only"), nb::arg("state") = 0)
      .def("push", &push, nb::arg("name"), nb::arg("ids").none(), nb::arg("values"))
      .def("send_ahead", &send_ahead)
      .def("assign", &assign, nb::arg("name"), nb::arg("ids").none(), nb::arg("values"))
      .def("fill_lookups", &fill_lookups)
      .def("prefetch_lookups", &prefetch_lookups)
      .def("prefetch", &prefetch)
      .def("push_and_step", &push_and_step)
      .def("row_count", forwarded(&Store::row_count))
      .def("ids", [](OwnStore& store,
                     const std::string& name) { return to_numpy(forwarded(&Store::ids)(store, name)); })
      .def("step", forwarded(&Store::step))
      .def("step_weighted", forwarded(&Store::step_weighted))
      .def("set_rate", forwarded(&Store::set_rate))
      .def("steps_done", forwarded(&Store::steps_done))
      .def("catching_up", forwarded(&Store::catching_up))
      .def(
          "barrier", [](OwnStore& store) { store.get().barrier(place_in_script()); }, Unlocked())
      .def("find_value", &find_value, nb::arg("part").none(), nb::arg("reduce"), nb::arg("data"))
      .def("log", forwarded(&Store::log))
      .def("set_settings", forwarded(&Store::set_settings))
      .def("settings", forwarded(&Store::settings))
      .def("save", forwarded(&Store::save))
      .def(
          "load",
          [](OwnStore& store, const std::filesystem::path& folder, bool strict) {
            auto [missing, unexpected] = store.get().load(folder, strict, place_in_script());
            return std::pair(std::move(missing), std::move(unexpected));
          },
          Unlocked())
      .def("close", forwarded(&Store::close))
      .def("fail", forwarded(&Store::fail))
      .def(
          "enter_loop",
          [](OwnStore& store, Index count, Index slices, const std::filesystem::path& folder,
             Index checkpoint_steps, double checkpoint_seconds, const std::optional<DataFacts>& epoch_of,
             bool saves_first, bool keeps_slices) {
            return store.enter_loop(
                count, {slices, folder, checkpoint_steps, checkpoint_seconds, epoch_of.has_value(),
                        epoch_of.value_or(DataFacts{}), saves_first, keeps_slices});
          },
          nb::arg("count"), nb::arg("slices"), nb::arg("folder"), nb::arg("checkpoint_steps"),
          nb::arg("checkpoint_seconds"), nb::arg("epoch_of").none(), nb::arg("saves_first"),
          nb::arg("keeps_slices"), Unlocked())
      .def("own_slices", &OwnStore::own_slices)
      .def("next_slice", &OwnStore::next_slice, Unlocked())
      .def("leave_loop", &OwnStore::leave_loop);
}

}  // namespace congru::python
