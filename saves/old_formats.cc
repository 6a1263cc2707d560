#include "saves/old_formats.h"

#include <numeric>
#include <regex>

#include "job/layout.h"

namespace congru {
namespace {

// A record begins with its id and its last step, in parts of 16 bits.
constexpr Index kIdFloats = 4;
constexpr Index kHeadFloats = kIdFloats + 2;

Index number_in(std::span<const float> parts) {
  std::uint64_t number = 0;
  for (std::size_t at = 0; at < parts.size(); ++at)
    number |= std::uint64_t{static_cast<std::uint16_t>(parts[at])} << 16 * at;
  return static_cast<Index>(number);
}

SavedRows rows_in(ConstMatrix records, const std::vector<Index>& widths) {
  SavedRows rows;
  rows.slots.resize(widths.size());
  for (Index row = 0; row < records.rows; ++row) {
    const float* next = records.row(row) + kHeadFloats;
    rows.ids.push_back(number_in({records.row(row), kIdFloats}));
    rows.last_steps.push_back(number_in({records.row(row) + kIdFloats, next}));
    for (std::size_t slot = 0; slot < widths.size(); next += widths[slot++])
      rows.slots[slot].insert(rows.slots[slot].end(), next, next + widths[slot]);
  }
  return rows;
}

}  // namespace

std::string without_compiler_prefix(std::string name) {
  constexpr std::string_view kPrefix = "_orig_mod.";
  for (std::size_t at = name.find(kPrefix); at != std::string::npos; at = name.find(kPrefix, at))
    name.erase(at, kPrefix.size());
  return name;
}

Schema schema_from_words(const std::map<std::string, std::string>& words, const Schema& declared) {
  constexpr std::string_view kParameter = "the parameter \"";
  const std::regex sizes(R"((dense|a table|a table for any id), (?:(\d{1,15}) x )?(\d{1,15})(?: wide)?)");
  Schema schema;
  for (const auto& [key, value] : words) {
    std::smatch found;
    if (!key.starts_with(kParameter) || !std::regex_match(value, found, sizes)) continue;
    const std::string name = key.substr(kParameter.size(), key.size() - kParameter.size() - 1);
    const auto own_rule = words.find(fmt::format("the rule of \"{}\"", name));
    const Shape shape{found[2].matched ? std::stoll(found[2]) : 0, std::stoll(found[3])};
    schema[without_compiler_prefix(name)] = {
        found[1] == "dense" ? SavedParameter::kDense
        : found[2].matched  ? SavedParameter::kTable
                            : SavedParameter::kAnyId,
        shape[0],
        shape[1],
        own_rule != words.end() ? own_rule->second : words.at("the rule"),
        {shape},
        found[1] != "dense"};
  }
  for (const auto& [name, parameter] : declared) {
    if (holds_low_bits(name)) schema.try_emplace(name, parameter);
  }
  return schema;
}

void read_old_records(const ShardReader& file, const std::string& table, const IdFields& fields,
                      const std::vector<Index>& widths, const RowsVisitor& visit) {
  const std::string prefix =
      without_compiler_prefix(fmt::format("{}/{}/", table, fields.ids == kRowFields.ids ? "rows" : "counts"));
  const Index fewest_cols = std::reduce(widths.begin(), widths.end(), kHeadFloats);
  std::vector<float> values;
  for (const auto& [saved_name, tensor] : file.tensors()) {
    const std::string name = without_compiler_prefix(saved_name);
    if (!name.starts_with(prefix) || name.find('/', prefix.size()) != std::string::npos) continue;
    if (tensor.shape.size() != 2 || tensor.shape[1] < fewest_cols)
      throw Error("the checkpoint belongs to a different model: its table {} does not have {} columns", name,
                  fewest_cols);
    const Index cols = tensor.shape[1];
    for (Index first = 0; first < tensor.shape[0]; first += rows_each_part(cols)) {
      const Index count = chunk(tensor.shape[0], first, rows_each_part(cols)).count;
      values.resize(count * cols);
      file.read(tensor, first * cols, values);
      SavedRows rows = rows_in({values.data(), count, cols}, widths);
      visit(rows);
    }
  }
}

}  // namespace congru
