#include "server/starting_weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/finite.h"
#include "ops/random.h"
#include "server/row_draws.h"

namespace congru {
namespace {

// Calls fill(ids, rows) for all of a table's rows, in parts, with memory on the host.
template <class Fill>
void fill_table(Shard& shard, ParameterId table, const Fill& fill) {
  const Index cols = shard.layout().parameter(table).cols();
  std::vector<float> values;
  Dense room(shard.device());
  shard.rows(table).each_id([&](Ids ids) {
    values.resize(ids.size() * cols);
    const Matrix rows{values.data(), std::ssize(ids), cols};
    fill(ids, rows);
    shard.scatter(table, ids, room.on_device(rows), kWeightSlot);
    shard.note_progress();
  });
}

// Fills the trained weights through source(parameter, element, values), in runs of consecutive elements.
template <class Source>
void fill_weights(Shard& shard, const Source& source) {
  const Layout& layout = shard.layout();
  std::vector<float> values;
  for (const PieceId id : shard.dense().pieces()) {
    const Piece& piece = layout.piece(id);
    values.resize(piece.size());
    source(piece.parameter, piece.first, std::span(values));
    shard.device().upload(std::as_bytes(std::span(values)), shard.dense().values(id, kWeightSlot).data);
    shard.note_progress();
  }
  for (const ParameterId table : shard.tables()) {
    if (const ParameterSpec& spec = layout.parameter(table); !spec.exported() || spec.distribution) continue;
    fill_table(shard, table, [&](Ids ids, Matrix rows) {
      for (Index at = 0; at < rows.rows; ++at)
        source(table, ids[at] * rows.cols, std::span(rows.row(at), rows.cols));
    });
  }
}

void draw_uniform(Index seed, ParameterId parameter, float bound, Index element, std::span<float> values) {
  if (bound == 0) return std::fill(values.begin(), values.end(), 0.0F);
  RandomBits bits{};
  for (float& value : values) {
    if (&value == values.data() || element % 4 == 0) {
      bits = random_bits(low_word(seed), RandomUse::kWeights, low_word(parameter),
                         {{low_word(element / 4), high_word(element / 4), 0, 0}});
    }
    value = bound * signed_fraction(bits[element % 4]);
    ++element;
  }
}

void check_finite(const SafetensorsReader& file, const ParameterSpec& spec, const Path& path) {
  std::vector<float> part;
  for (Index first = 0; first < spec.size(); first += Layout::kDensePieceFloats) {
    part.resize(chunk(spec.size(), first, Layout::kDensePieceFloats).count);
    file.read(spec.name, first, part);
    if (!all_finite(part)) {
      throw UsageError("{}: {} holds NaN or infinity; use weights from before they diverged", path.string(),
                       spec.name);
    }
  }
}

void check_copy(const SafetensorsReader& file, const ParameterSpec& spec, const Path& path) {
  bool same = file.tensors().at(spec.alias).shape == spec.shape;
  std::vector<float> part;
  std::vector<float> copy;
  for (Index first = 0; same && first < spec.size(); first += Layout::kDensePieceFloats) {
    part.resize(chunk(spec.size(), first, Layout::kDensePieceFloats).count);
    copy.resize(part.size());
    file.read(spec.name, first, part);
    file.read(spec.alias, first, copy);
    same = part == copy;
  }
  if (!same) {
    throw UsageError(
        "{} has an extra {}, which differs from {}, but this model ties them; set model.tied = false",
        path.string(), spec.alias, spec.name);
  }
}

}  // namespace

void draw_weights(const ParameterSpec& spec, ParameterId parameter, Index seed, Index element,
                  std::span<float> values) {
  if (spec.values.empty()) return draw_uniform(seed, parameter, spec.bound, element, values);
  std::copy_n(spec.values.begin() + element, values.size(), values.begin());
}

void initialize_weights(Shard& shard, Index seed) {
  fill_weights(shard, [&](ParameterId parameter, Index element, std::span<float> values) {
    draw_weights(shard.layout().parameter(parameter), parameter, seed, element, values);
  });
  for (ParameterId id = 0; id < shard.layout().parameter_count(); ++id) {
    if (const auto& distribution = shard.layout().parameter(id).distribution)
      redraw_table(shard, {id, *distribution}, seed);
  }
  zero_padding_rows(shard);
}

void redraw_table(Shard& shard, const Redraw& order, Index seed) {
  if (!shard.holds_table(order.table)) return;
  shard.rows(order.table).set_distribution(order.distribution);
  if (order.new_rows_only) return;
  RowDraws draws(shard.layout().parameter(order.table), seed);
  draws.set_distribution(order.distribution);
  fill_table(shard, order.table, [&](Ids ids, Matrix rows) {
    std::vector<Index> places(ids.size());
    std::iota(places.begin(), places.end(), 0);
    draws.draw(ids, places, rows);
  });
}

void zero_padding_rows(Shard& shard) {
  for (const ParameterId table : shard.tables()) {
    const ParameterSpec& spec = shard.layout().parameter(table);
    if (!spec.padding_row) continue;
    if (!shard.holds(shard.layout().pieces_of(table).first +
                     shard.layout().cut_of(table).part_of(*spec.padding_row)))
      continue;
    shard.scatter(table, {&*spec.padding_row, 1}, Dense(shard.device(), 1, spec.cols()).view(), kWeightSlot);
  }
}

void check_model_file(const ModelInfo& model_info, const Path& path) {
  const SafetensorsReader file(path);
  std::vector<std::string> wanted;
  for (const ParameterSpec& spec : model_info.parameters) {
    if (spec.exported()) wanted.push_back(spec.name);
  }
  const auto wrong_name = [&](std::string_view fault, const std::string& name) {
    return UsageError(
        "{} {} {}; this model's tensors are {}. Rename them, or set model.kind, model.layers, "
        "model.bidirectional and model.tied to match the file",
        path.string(), fault, name, fmt::join(wanted, ", "));
  };
  for (const auto& tensor : file.tensors()) {
    const bool alias = !tensor.first.empty() &&
                       std::ranges::count(model_info.parameters, tensor.first, &ParameterSpec::alias) > 0;
    if (!alias && std::ranges::find(wanted, tensor.first) == wanted.end())
      throw wrong_name("has an extra", tensor.first);
  }
  for (const std::string& name : wanted) {
    const ParameterSpec& spec = model_info.parameters[model_info.find(name)];
    const auto found = file.tensors().find(name);
    if (found == file.tensors().end()) throw wrong_name("lacks", name);
    if (found->second.shape != spec.shape) {
      throw UsageError(
          "{}: {} has the shape {}, but this model needs {}; model.embedding, model.hidden and the size of "
          "the vocabulary must match the file",
          path.string(), name, found->second.shape, spec.shape);
    }
    check_finite(file, spec, path);
    if (file.tensors().contains(spec.alias)) check_copy(file, spec, path);
  }
}

void import_weights(Shard& shard, const Path& path) {
  const SafetensorsReader file(path);
  fill_weights(shard, [&](ParameterId parameter, Index element, std::span<float> values) {
    file.read(shard.layout().parameter(parameter).name, element, values);
  });
}

}  // namespace congru
