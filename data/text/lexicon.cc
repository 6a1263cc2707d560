#include "data/text/lexicon.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace congru {
namespace {

const char* inputs_key(const Lexicon& lexicon) { return lexicon.of_pairs ? "source" : "tokens"; }
const char* classes_key(const Lexicon& lexicon) { return lexicon.of_pairs ? "target" : "labels"; }

// Token by token: a whole JSON document of millions would take ten times their memory.
void append_array(std::string& text, std::string_view key, const Vocabulary& vocabulary) {
  text += fmt::format("\"{}\": [", key);
  for (Index id = 0; id < vocabulary.size(); ++id) {
    text += id == 0 ? "\n" : ",\n";
    text += nlohmann::json(vocabulary.token(id)).dump();
  }
  text += "\n]";
}

}  // namespace

TextRules Lexicon::input_rules(const Job& job) const {
  TextRules rules = TextRules::of(job.data);
  rules.end_is_a_word = of_pairs;
  rules.subwords = input_subwords;
  // It matters in what a model writes. In what it only reads, a stray blank should change nothing.
  rules.is_exact = job.data.form.is(ExampleForm::kRunningText) && job.input_is_subwords() &&
                   job.data.spaces == Spaces::kKeep;
  return rules;
}

TextRules Lexicon::target_rules(const Job& job) const {
  TextRules rules = input_rules(job);
  rules.tokens = job.data.target_tokens();
  rules.subwords = target_subwords;
  rules.is_exact = job.target_is_subwords() && job.data.spaces == Spaces::kKeep;
  return rules;
}

Lexicon Lexicon::empty(const DataForm& form) {
  Lexicon lexicon{.of_pairs = form.is(ExampleForm::kPair)};
  if (form.is(ExampleForm::kLabelledText)) lexicon.own_classes = Vocabulary::bare();
  if (lexicon.of_pairs) lexicon.own_classes.emplace();
  if (form.has_characters) lexicon.characters.emplace();
  return lexicon;
}

Lexicon Lexicon::load(const RunFiles& folder, const Job& job) {
  Lexicon lexicon = load_vocabularies(folder.vocabulary(), job.data.form);
  const auto subwords_of = [&](const Path& path, const Vocabulary& vocabulary) {
    std::shared_ptr<const Subwords> subwords = Subwords::load(path);
    if (subwords->vocabulary() == vocabulary) return subwords;
    throw UsageError("{} and {} come from different runs; copy both from one run folder", path.string(),
                     folder.vocabulary().string());
  };
  if (job.input_is_subwords()) lexicon.input_subwords = subwords_of(folder.input_subwords(), lexicon.inputs);
  if (job.target_is_subwords())
    lexicon.target_subwords = subwords_of(folder.target_subwords(), lexicon.classes());
  return lexicon;
}

Lexicon Lexicon::load_vocabularies(const Path& path, const DataForm& form) {
  const auto damaged = [&] {
    return UsageError("{} is damaged; run the `congru train` command of this folder again to rewrite it",
                      path.string());
  };
  Lexicon lexicon = empty(form);
  try {
    const auto document = nlohmann::json::parse(read_file(path));
    const auto fill = [&](const char* key, Vocabulary& vocabulary) {
      Index id = 0;
      for (const auto& text : document.at(key)) {
        if (vocabulary.find_or_add(text.get_ref<const std::string&>()) != id++) throw damaged();
      }
      if (id == 0) throw damaged();
    };
    fill(inputs_key(lexicon), lexicon.inputs);
    if (lexicon.own_classes) fill(classes_key(lexicon), *lexicon.own_classes);
    if (lexicon.characters) fill("characters", *lexicon.characters);
    lexicon.extra_length = document.value("extra_length", kLeastExtraLength);
    lexicon.popular = document.value("popular", lexicon.popular);
    for (const auto& [role, names] :
         document.value("columns", std::map<std::string, std::vector<std::string>>{}))
      lexicon.column_names[role].assign(names.begin(), names.end());
    const auto is_no_item = [&](const auto& entry) { return entry.first >= lexicon.inputs.size(); };
    if (lexicon.extra_length < 0 || std::ranges::any_of(lexicon.popular, is_no_item)) throw damaged();
  } catch (const nlohmann::json::exception&) {
    throw damaged();
  }
  return lexicon;
}

void Lexicon::save(const RunFiles& folder) const {
  if (input_subwords) write_atomically(folder.input_subwords(), input_subwords->model());
  if (target_subwords) write_atomically(folder.target_subwords(), target_subwords->model());
  write_atomically(folder.vocabulary(), to_json());
}

std::string Lexicon::to_json() const {
  std::string text = "{";
  append_array(text, inputs_key(*this), inputs);
  if (own_classes) append_array(text += ",\n", classes_key(*this), *own_classes);
  if (characters) append_array(text += ",\n", "characters", *characters);
  if (of_pairs) text += fmt::format(",\n\"extra_length\": {}", extra_length);
  nlohmann::json columns;
  for (const auto& [role, names] : column_names) {
    for (const Column& name : names) columns[role].push_back(std::get<std::string>(name));
  }
  if (!columns.empty()) text += ",\n\"columns\": " + columns.dump();
  if (!popular.empty()) text += ",\n\"popular\": " + nlohmann::json(popular).dump();
  return text + "}\n";
}

}  // namespace congru
