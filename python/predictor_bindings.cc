#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "library/congru/predictor.h"
#include "models/reader/answers.h"
#include "python/bindings.h"
#include "runtime/prediction/trained_model.h"

namespace congru::python {
namespace {

namespace nb = nanobind;

// Turns text into a trained model's ids, without loading its weights.
class Tokens {
 public:
  explicit Tokens(const Path& run)
      : job_(trained_job(RunFolder(run), {})), lexicon_(Lexicon::load(RunFolder(run), job_)) {}

  std::vector<TokenId> encode(const std::string& text, bool target) const {
    const Vocabulary& vocabulary = target ? lexicon_.classes() : lexicon_.inputs;
    std::vector<TokenId> ids;
    Splitter(target ? lexicon_.target_rules(job_) : lexicon_.input_rules(job_), "the text")
        .split(text, 1, [&](std::string_view token) { ids.push_back(vocabulary.find(token)); });
    return ids;
  }

  // The words as they are written, each with its id and the character at which it starts.
  std::vector<std::tuple<std::string, TokenId, Index>> words(const std::string& text) const {
    const TextRules rules = lexicon_.input_rules(job_);
    std::vector<std::tuple<std::string, TokenId, Index>> all;
    Index byte = 0;
    Index character = 0;
    for (const Range bytes : words_in(text, job_.data.tokens)) {
      const std::string word = text.substr(bytes.first, bytes.count);
      character += characters_before(std::string_view(text).substr(byte), bytes.first - byte);
      byte = bytes.first;
      all.emplace_back(word, lexicon_.inputs.find(rules.prepared(word)), character);
    }
    return all;
  }

 private:
  Job job_;
  Lexicon lexicon_;
};

// Python's own constructors would take longer than the model does. A tuple of a text and a number can be in
// no cycle, so the collector need not follow it.
nb::object choice_of(nb::handle type, const std::string& name, double probability) {
  auto* const kind = reinterpret_cast<PyTypeObject*>(type.ptr());
  nb::object choice = nb::steal(kind->tp_alloc(kind, 2));
  if (!choice) throw nb::python_error();
  PyObject_GC_UnTrack(choice.ptr());
  PyTuple_SET_ITEM(choice.ptr(), 0, nb::cast(name).release().ptr());
  PyTuple_SET_ITEM(choice.ptr(), 1, nb::cast(probability).release().ptr());
  return choice;
}

nb::list predict(const Predictor& predictor, nb::handle choice_type, const std::vector<std::string>& lines,
                 std::optional<double> temperature, std::optional<Index> top, std::optional<Index> beam,
                 std::optional<Index> length, std::uint32_t seed, bool exclude_seen) {
  std::vector<Prediction> predictions;
  {
    const nb::gil_scoped_release unlocked;
    predictions = predictor.predict(lines, {.temperature = temperature,
                                            .top = top,
                                            .beam = beam,
                                            .length = length,
                                            .seed = seed,
                                            .exclude_seen = exclude_seen});
  }
  nb::list all;
  for (const Prediction& one : predictions) {
    nb::list choices;
    for (const auto& [name, probability] : one.top) choices.append(choice_of(choice_type, name, probability));
    const auto span =
        one.span ? std::optional(std::tuple(one.span->start, one.span->end, one.span->score)) : std::nullopt;
    all.append(nb::make_tuple(one.text, choices, one.tokens, one.unknown_tokens, one.log_probability, one.cut,
                              one.popular, span));
  }
  return all;
}

}  // namespace

void bind_predictor(nb::module_& module) {
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__",
           [](Predictor* room, const Path& run, const std::string& device, int threads) {
             const nb::gil_scoped_release unlocked;
             new (room) Predictor(run, {.device = device, .threads = threads, .on_remark = warn_in_python});
           })
      .def_prop_ro("kind", [](const Predictor& predictor) { return std::string(predictor.kind()); })
      .def("predict", &predict, nb::arg("choice_type"), nb::arg("lines"), nb::arg("temperature").none(),
           nb::arg("top").none(), nb::arg("beam").none(), nb::arg("length").none(), nb::arg("seed"),
           nb::arg("exclude_seen"));
  nb::class_<Tokens>(module, "Tokens")
      .def(nb::init<const Path&>())
      .def("encode", &Tokens::encode)
      .def("words", &Tokens::words);
}

}  // namespace congru::python
