#include "saves/export.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/bfloat16_rows.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

constexpr float kLargestInt8 = 127;

struct Output {
  NamedShape tensor;
  std::function<void(SafetensorsWriter&)> write;
};

// `convert` gives an element of the type from a float.
template <class Convert>
Output converted(const SavedStep& step, NamedShape tensor, Convert convert) {
  return {tensor, [&step, name = tensor.name, convert](SafetensorsWriter& writer) {
            std::vector<decltype(convert(0.0F))> elements;
            step.each_part(name, [&](ConstMatrix part) {
              elements.resize(part.size());
              std::transform(part.data, part.data + part.size(), elements.begin(), convert);
              writer.write(std::as_bytes(std::span(elements)));
            });
          }};
}

// congru.torch keeps such a buffer as the nearest floats, and the bits in which it differs from those.
template <class T>
Output exact(const SavedStep& step, NamedShape tensor) {
  const auto nearest = [](float value) {
    if constexpr (std::is_floating_point_v<T>) return T{value};
    constexpr float kBelowOne = sizeof(T) > 2 ? 1 - 0x1p-23F : 1;
    constexpr auto kLowest = static_cast<float>(std::numeric_limits<T>::lowest());
    return static_cast<T>(std::clamp(std::nearbyint(value), kLowest,
                                     static_cast<float>(std::numeric_limits<T>::max()) * kBelowOne));
  };
  const std::string low_name = tensor.name + std::string(kLowBits);
  if (!step.schema().contains(low_name)) return converted(step, tensor, nearest);
  return {tensor, [&step, name = tensor.name, low_name, nearest](SafetensorsWriter& writer) {
            std::vector<T> elements;
            step.each_part(name, [&](ConstMatrix part) {
              std::transform(part.data, part.data + part.size(), std::back_inserter(elements), nearest);
            });
            const auto bytes = std::as_writable_bytes(std::span(elements));
            std::size_t next = 0;
            step.each_part(low_name, [&](ConstMatrix part) {
              for (const float low :
                   std::span(part.data, std::min<std::size_t>(part.size(), (bytes.size() - next) / 2))) {
                for (const std::byte byte :
                     std::bit_cast<std::array<std::byte, 2>>(static_cast<std::int16_t>(low)))
                  bytes[next++] ^= byte;
              }
            });
            writer.write(bytes);
          }};
}

float scale_of(const float* row, Index cols) {
  float largest = 0;
  for (const float value : std::span(row, cols)) largest = std::max(largest, std::abs(value));
  return largest / kLargestInt8;
}

void add_int8(const SavedStep& step, const std::string& name, const Shape& shape,
              std::vector<Output>& outputs) {
  outputs.push_back(
      {{name, shape, ElementType::kI8}, [&step, name](SafetensorsWriter& writer) {
         std::vector<std::int8_t> elements;
         step.each_part(name, [&](ConstMatrix part) {
           elements.resize(part.size());
           for (Index row = 0; row < part.rows; ++row) {
             const float scale =
                 std::max(scale_of(part.row(row), part.cols), std::numeric_limits<float>::denorm_min());
             std::transform(part.row(row), part.row(row + 1), &elements[row * part.cols], [&](float value) {
               return static_cast<std::int8_t>(
                   std::rint(std::clamp(value / scale, -kLargestInt8, kLargestInt8)));
             });
           }
           writer.write(std::as_bytes(std::span(elements)));
         });
       }});
  // So that PyTorch multiplies the two as they are.
  Shape scales(shape.size(), 1);
  scales.front() = shape.front();
  outputs.push_back({{name + "_scale", scales}, [&step, name](SafetensorsWriter& writer) {
                       step.each_part(name, [&](ConstMatrix part) {
                         std::vector<float> values;
                         for (Index row = 0; row < part.rows; ++row)
                           values.push_back(scale_of(part.row(row), part.cols));
                         writer.write(values);
                       });
                     }});
}

Output ids_of(const SavedStep& step, const std::string& name) {
  constexpr std::string_view kWeight = "weight";
  const bool is_of_module = name == kWeight || name.ends_with(fmt::format(".{}", kWeight));
  return {{is_of_module ? name.substr(0, name.size() - kWeight.size()) + "ids" : name + ".ids",
           {step.rows(name)},
           ElementType::kI64},
          [&step, name](SafetensorsWriter& writer) {
            step.each_id(name, [&](Ids ids) { writer.write(std::as_bytes(ids)); });
          }};
}

void add_outputs(const SavedStep& step, const std::string& name, ExportType type,
                 std::vector<Output>& outputs) {
  const SavedParameter& parameter = step.parameter(name);
  const Shape shape = step.shape(name);
  if (parameter.kind == SavedParameter::kAnyId) outputs.push_back(ids_of(step, name));
  const std::string& own = parameter.form.type;
  if (own == "float64") return outputs.push_back(exact<double>(step, {name, shape, ElementType::kF64}));
  if (own == "int64") return outputs.push_back(exact<std::int64_t>(step, {name, shape, ElementType::kI64}));
  if (own == "int32") return outputs.push_back(exact<std::int32_t>(step, {name, shape, ElementType::kI32}));
  if (own == "int16") return outputs.push_back(exact<std::int16_t>(step, {name, shape, ElementType::kI16}));
  if (own == "int8") return outputs.push_back(exact<std::int8_t>(step, {name, shape, ElementType::kI8}));
  if (own == "uint8" || own == "bool")
    return outputs.push_back(
        exact<std::uint8_t>(step, {name, shape, own == "bool" ? ElementType::kBool : ElementType::kU8}));
  if (type == ExportType::kInt8 && shape.size() > 1 && shape.front() == step.rows(name) &&
      parameter.rule != "add")
    return add_int8(step, name, shape, outputs);
  if (type != ExportType::kBf16)
    return outputs.push_back(converted(step, {name, shape}, [](float value) { return value; }));
  outputs.push_back(converted(step, {name, shape, ElementType::kBf16}, bits_of_bfloat16));
}

}  // namespace

void export_weights(const SavedStep& step, const std::vector<std::string>& names, ExportType type,
                    Metadata metadata, const Path& path) {
  std::vector<Output> outputs;
  for (const std::string& name : names) add_outputs(step, name, type, outputs);
  // Then each is aligned as its elements need.
  std::ranges::stable_sort(outputs, std::greater{},
                           [](const Output& output) { return bytes_of(output.tensor.type); });
  std::vector<NamedShape> tensors;
  std::set<std::string> taken;
  for (const Output& output : outputs) {
    if (!taken.insert(output.tensor.name).second)
      throw UsageError("two tensors would be called {}; rename the parameter that has that name",
                       output.tensor.name);
    tensors.push_back(output.tensor);
  }
  SafetensorsWriter writer(path, tensors, std::move(metadata));
  for (const Output& output : outputs) output.write(writer);
  writer.finish();
}

}  // namespace congru
