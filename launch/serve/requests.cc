#include "launch/serve/requests.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

using Body = nlohmann::json;

// Printing JSON recurses, so a deep one would overflow the stack.
bool is_flat(const Body& value, int levels) {
  if (!value.is_structured()) return true;
  return levels > 0 &&
         std::ranges::all_of(value, [&](const Body& inner) { return is_flat(inner, levels - 1); });
}

std::optional<std::string> session_of(const Body& items) {
  std::string line;
  for (const Body& item : items) {
    if (!item.is_string() && !item.is_number_integer()) return std::nullopt;
    const std::string name = item.is_string() ? item.get<std::string>() : item.dump();
    if (name.find('\t') != std::string::npos) return std::nullopt;
    (line += name) += '\t';
  }
  return line;
}

std::optional<std::string> line_of(const Body& instance, const DataForm& form) {
  if (instance.is_string()) return instance;
  if (form.is(ExampleForm::kSession)) return instance.is_array() ? session_of(instance) : std::nullopt;
  const auto columns = form.input_columns();
  if (!instance.is_structured() || columns.empty() ||
      (instance.is_array() && instance.size() != columns.size()))
    return std::nullopt;
  std::string line;
  for (std::size_t at = 0; at < columns.size(); ++at) {
    const std::string key(columns[at].key);
    if (instance.is_object() && !instance.contains(key)) return std::nullopt;
    const Body& cell = instance.is_object() ? instance.at(key) : instance.at(at);
    if (!cell.is_string()) return std::nullopt;
    line += at == 0 ? cell.get<std::string>() : '\t' + replaced(cell, '\t', " ");
  }
  return line;
}

std::string forms_of_instance(const DataForm& form) {
  if (form.is(ExampleForm::kSession)) return "a list of items, which are texts or whole numbers";
  std::vector<std::string> keys;
  for (const ColumnRole& column : form.input_columns()) keys.push_back(fmt::format("\"{}\"", column.key));
  return keys.empty() ? "a text" : "a text, or an object with a text for " + listed(keys);
}

// The model checks their ranges.
void read_parameters(const Body& given, LineOptions& options) {
  if (!given.is_object()) throw UsageError(R"("parameters" must be an object, such as {{"top": 3}})");
  for (const auto& [key, value] : given.items()) {
    const auto require = [&name = key](bool fits, const char* kind) {
      if (!fits) throw UsageError("the parameter \"{}\" must be {}", name, kind);
    };
    if (key == "exclude_seen") {
      require(value.is_boolean(), "true or false");
      options.exclude_seen = value;
    } else if (key == "temperature") {
      require(value.is_number(), "a number");
      options.temperature = value;
    } else if (key == "top" || key == "beam" || key == "length" || key == "seed") {
      require(value.is_number_unsigned() && value.get<std::uint64_t>() >> 32U == 0,
              "a whole number that is neither negative nor huge");
      (key == "top"      ? options.top.emplace()
       : key == "beam"   ? options.beam.emplace()
       : key == "length" ? options.length.emplace()
                         : options.seed) = value;
    } else {
      throw UsageError(
          "there is no parameter \"{}\"; there are top, exclude_seen, beam, length, temperature and seed",
          key);
    }
  }
}

}  // namespace

Instances parse_instances(std::string_view body, const DataForm& form, const LineOptions& defaults) {
  Body request;
  try {
    request = Body::parse(body);
  } catch (const Body::exception& error) {
    const std::string_view cause = error.what();
    throw UsageError("the body is not JSON:{:.300}", cause.substr(cause.find(']') + 1));
  }
  const auto instances = request.find("instances");
  if (instances == request.end() || !instances->is_array())
    throw UsageError(
        R"(the body must be an object with a list of instances, such as {{"instances": ["a text"]}})");
  Instances parsed{.options = defaults};
  for (const auto& [key, value] : request.items()) {
    if (key == "parameters") {
      read_parameters(value, parsed.options);
    } else if (key != "instances" && key != "signature_name" && key != "id") {
      throw UsageError(
          R"(the body has "{}", but takes only "instances" and "parameters", which has options such as "top")",
          key);
    }
  }
  for (const Body& instance : *instances) {
    constexpr int kDeepest = 16;
    if (!is_flat(instance, kDeepest))
      throw UsageError("instances[{}] is nested over {} deep", parsed.lines.size(), kDeepest);
    std::optional<std::string> line = line_of(instance, form);
    if (!line) throw UsageError("instances[{}] must be {}", parsed.lines.size(), forms_of_instance(form));
    parsed.lines.push_back(std::move(*line));
    parsed.echoes.push_back(instance.dump());
  }
  return parsed;
}

}  // namespace congru
