#include "scheduler/program/journal_record.h"

#include <sodium.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace congru {
namespace {

using Json = nlohmann::json;

constexpr std::array<std::string_view, Call::kEnterLoop + 1> kCalls{
    "barrier", "assign", "load", "draw_rows", "set_updates", "once", "evaluate", "steps"};
constexpr int kBase64 = sodium_base64_VARIANT_ORIGINAL;

std::string to_base64(const std::string& bytes) {
  std::string text(sodium_base64_encoded_len(bytes.size(), kBase64), '\0');
  sodium_bin2base64(text.data(), text.size(), reinterpret_cast<const unsigned char*>(bytes.data()),
                    bytes.size(), kBase64);
  text.pop_back();
  return text;
}

std::string from_base64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  std::size_t size = 0;
  if (sodium_base642bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), text.data(),
                        text.size(), nullptr, &size, nullptr, kBase64) != 0)
    throw UsageError("a value in the save's journal is not base64; restore the save from a copy");
  bytes.resize(size);
  return bytes;
}

}  // namespace

Json json_of(const std::vector<Entry>& entries) {
  Json list = Json::array();
  // Each epoch has the same files, which may be thousands.
  std::map<Description, std::size_t> first_with;
  for (const Entry& entry : entries) {
    Json fields{{"call", kCalls.at(entry.kind)},
                {"words", entry.words},
                {"where", entry.where},
                {"steps", {entry.first_step, entry.steps_done}}};
    if (entry.changes_weights) fields["changes_weights"] = true;
    if (entry.function_edits) fields["function_edits"] = true;
    if (entry.is_loop()) fields.update({{"last_step", entry.last_step}, {"slices", entry.slices}});
    if (!entry.data.empty()) {
      const auto [first, is_new] = first_with.try_emplace(entry.data, list.size());
      fields["data"] = is_new ? Json(entry.data) : Json(first->second);
    }
    if (entry.value) fields["value"] = to_base64(*entry.value);
    if (!entry.refusal.empty()) fields["refusal"] = entry.refusal;
    if (entry.kind == Call::kLoad)
      fields.update({{"source", entry.source},
                     {"missing", entry.misfits.missing},
                     {"unexpected", entry.misfits.unexpected}});
    list.push_back(std::move(fields));
  }
  return list;
}

std::vector<Entry> entries_in(const Json& list) {
  std::vector<Entry> entries;
  for (const Json& fields : list) {
    const auto* const call = std::ranges::find(kCalls, fields.at("call").get<std::string>());
    if (call == kCalls.end())
      throw UsageError("the save's journal has the call {}; use a newer Congru", fields.at("call").dump());
    const Json data = fields.value("data", Json::object());
    Entry entry{.kind = static_cast<Call::Kind>(call - kCalls.begin()),
                .words = fields.at("words"),
                .where = fields.at("where"),
                .data = data.is_number() ? entries.at(data).data : data.get<Description>(),
                .first_step = fields.at("steps").at(0),
                .steps_done = fields.at("steps").at(1),
                .last_step = fields.value("last_step", Index{0}),
                .slices = fields.value("slices", Index{0}),
                .changes_weights = fields.value("changes_weights", false),
                .function_edits = fields.value("function_edits", false),
                .refusal = fields.value("refusal", ""),
                .source = fields.value("source", ""),
                .misfits = {fields.value("missing", std::vector<std::string>{}),
                            fields.value("unexpected", std::vector<std::string>{})}};
    if (fields.contains("value")) entry.value = from_base64(fields.at("value"));
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace congru
