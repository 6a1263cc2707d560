#include "worker/data/lexicon.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace congru {
namespace {

const char* inputs_key(ModelKind kind) { return kind == ModelKind::kTranslator ? "source" : "tokens"; }
const char* classes_key(ModelKind kind) { return kind == ModelKind::kTranslator ? "target" : "labels"; }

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

Lexicon Lexicon::load(const Path& path, ModelKind kind) {
  const auto damaged = [&] {
    return UsageError("{} is damaged; run the `congru train` command of this folder again to rewrite it",
                      path.string());
  };
  Lexicon lexicon;
  if (kind == ModelKind::kClassifier) lexicon.own_classes = Vocabulary::bare();
  if (kind == ModelKind::kTranslator) lexicon.own_classes.emplace();
  try {
    const auto document = nlohmann::json::parse(read_file(path));
    const auto fill = [&](const char* key, Vocabulary& vocabulary) {
      Index id = 0;
      for (const auto& text : document.at(key)) {
        if (vocabulary.find_or_add(text.get_ref<const std::string&>()) != id++) throw damaged();
      }
      if (id == 0) throw damaged();
    };
    fill(inputs_key(kind), lexicon.inputs);
    if (lexicon.own_classes) fill(classes_key(kind), *lexicon.own_classes);
  } catch (const nlohmann::json::exception&) {
    throw damaged();
  }
  return lexicon;
}

std::string Lexicon::to_json(ModelKind kind) const {
  std::string text = "{";
  append_array(text, inputs_key(kind), inputs);
  if (own_classes) append_array(text += ",\n", classes_key(kind), *own_classes);
  return text + "}\n";
}

}  // namespace congru
