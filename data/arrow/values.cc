#include "data/arrow/values.h"

#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace congru {
namespace {

using Type = arrow::Type;

template <class Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

template <class Number>
Number raw(ArrowValue value) {
  return value.array->data()->GetValues<Number>(1)[value.at];
}

template <class List>
bool find_items(const arrow::Array& array, Index at, std::span<const int> children,
                std::vector<ArrowValue>& found) {
  const List& list = as<List>(array);
  for (Index item = 0; item < list.value_length(at); ++item)
    find_values(*list.values(), list.value_offset(at) + item, children, found);
  return true;
}

// Calls `visit` with the value, if it is a number.
template <class Visit>
bool as_number(ArrowValue value, const Visit& visit) {
  const auto take = [&]<class Number>(Type::type type, Number /*of that type*/) {
    if (value.array->type_id() == type) visit(raw<Number>(value));
    return value.array->type_id() == type;
  };
  return take(Type::INT64, std::int64_t{}) || take(Type::INT32, std::int32_t{}) ||
         take(Type::DOUBLE, double{}) || take(Type::FLOAT, float{}) || take(Type::UINT64, std::uint64_t{}) ||
         take(Type::UINT32, std::uint32_t{});
}

std::optional<std::string_view> bytes_of(ArrowValue value) {
  const Type::type type = value.array->type_id();
  if (arrow::is_binary_like(type)) return as<arrow::BinaryArray>(*value.array).GetView(value.at);
  if (arrow::is_large_binary_like(type)) return as<arrow::LargeBinaryArray>(*value.array).GetView(value.at);
  if (arrow::is_binary_view_like(type)) return as<arrow::BinaryViewArray>(*value.array).GetView(value.at);
  if (type == Type::FIXED_SIZE_BINARY) return as<arrow::FixedSizeBinaryArray>(*value.array).GetView(value.at);
  return std::nullopt;
}

}  // namespace

bool find_values(const arrow::Array& array, Index at, std::span<const int> children,
                 std::vector<ArrowValue>& found) {
  if (array.IsNull(at)) return false;
  switch (array.type_id()) {
    case Type::EXTENSION:
      return find_values(*as<arrow::ExtensionArray>(array).storage(), at, children, found);
    case Type::DICTIONARY: {
      const auto& coded = as<arrow::DictionaryArray>(array);
      return find_values(*coded.dictionary(), coded.GetValueIndex(at), children, found);
    }
    case Type::STRUCT:
      // Parquet gives only the field that was asked for.
      return !children.empty() &&
             find_values(*as<arrow::StructArray>(array).field(array.num_fields() == 1 ? 0 : children[0]), at,
                         children.subspan(1), found);
    case Type::LIST:
    case Type::MAP:
      return find_items<arrow::ListArray>(array, at, children, found);
    case Type::LARGE_LIST:
      return find_items<arrow::LargeListArray>(array, at, children, found);
    case Type::FIXED_SIZE_LIST:
      return find_items<arrow::FixedSizeListArray>(array, at, children, found);
    case Type::LIST_VIEW:
      return find_items<arrow::ListViewArray>(array, at, children, found);
    case Type::LARGE_LIST_VIEW:
      return find_items<arrow::LargeListViewArray>(array, at, children, found);
    default:
      found.push_back({&array, at});
      return false;
  }
}

void append_text(ArrowValue value, std::string& text) {
  const auto out = std::back_inserter(text);
  if (const std::optional<std::string_view> bytes = bytes_of(value)) {
    const Type::type type = value.array->type_id();
    const bool is_string = arrow::is_string(type) || type == Type::STRING_VIEW;
    if (arrow::util::ValidateUTF8(*bytes) && (is_string || bytes->find('\0') == std::string_view::npos)) {
      const auto start = std::ssize(text);
      text += *bytes;
      std::replace(text.begin() + start, text.end(), '\0', ' ');
    } else if (is_string) {
      throw std::invalid_argument("a text is not valid UTF-8");
    } else {
      for (const unsigned char byte : *bytes) fmt::format_to(out, "{:02x}", byte);
    }
    return;
  }
  const auto spell = [&]<class Number>(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      if (std::isnan(number)) return;
      // It may have lost its last digits, so it is spelt as spreadsheets spell such numbers.
      if (std::abs(number) >= std::ldexp(1.0, std::numeric_limits<Number>::digits))
        return void(fmt::format_to(out, "{:.5E}", number));
    }
    fmt::format_to(out, "{}", number);
  };
  if (as_number(value, spell)) return;
  // It may be the time of day that goes with a date.
  if (value.array->type_id() == Type::DURATION) {
    const Time seconds = time_of(value).value().readings[0].value();
    const auto minutes = static_cast<Index>(seconds / 60);
    if (seconds < 0 || seconds >= 86400) return void(fmt::format_to(out, "{}", seconds));
    return void(
        fmt::format_to(out, "{:02}:{:02}:{:012.9f}", minutes / 60, minutes % 60, seconds - 60 * minutes));
  }
  std::string spelt = value.array->GetScalar(value.at).ValueOrDie()->ToString();
  // pandas keeps dates as midnights, and a time of day may be in another column.
  if (value.array->type_id() == Type::TIMESTAMP &&
      spelt.find_first_not_of("0:.", spelt.find(' ') + 1) == std::string::npos)
    spelt.resize(spelt.find(' '));
  text += spelt;
}

std::optional<SpeltTime> time_of(ArrowValue value) {
  const auto of = [](TimeForm form, Time time) { return SpeltTime{form, {time, time, time}}; };
  constexpr std::array<Time, 4> kInASecond{1, 1e3, 1e6, 1e9};
  const arrow::DataType& type = *value.array->type();
  if (type.id() == Type::DATE32) return of(TimeForm::kDate, Time{86400} * raw<std::int32_t>(value));
  if (type.id() == Type::TIMESTAMP) {
    return of(TimeForm::kDate, raw<std::int64_t>(value) /
                                   kInASecond.at(static_cast<const arrow::TimestampType&>(type).unit()));
  }
  if (type.id() == Type::DURATION)
    return of(TimeForm::kNumber,
              raw<std::int64_t>(value) / kInASecond.at(static_cast<const arrow::DurationType&>(type).unit()));
  std::optional<SpeltTime> time;
  as_number(value, [&](auto number) {
    // Others are read as text, since 28012024 may be a date, and a large float may have lost its last digits.
    constexpr Time kNoDate = 1e8;
    const Time own = number;
    const bool is_exact =
        sizeof number > sizeof(float) || std::is_integral_v<decltype(number)> || std::abs(own) < 0x1p24;
    if (std::isfinite(own) && is_exact && (std::abs(own) >= kNoDate || std::trunc(own) != own))
      time = of(TimeForm::kNumber, own);
  });
  return time;
}

}  // namespace congru
