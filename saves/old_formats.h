#pragma once

#include <map>
#include <string>

#include "saves/saved_rows.h"
#include "saves/schema.h"
#include "saves/shard_file.h"

// What formats 1 and 2 have otherwise, in today's terms.

namespace congru {

inline std::string old_shard_name(std::size_t shard) { return fmt::format("shard-{}.safetensors", shard); }

// torch.compile puts a prefix into a model's names, and format 2 has it.
std::string without_compiler_prefix(std::string name);

// congru.torch keeps what a float32 cannot hold of a buffer in such a parameter. It was zeros.
constexpr std::string_view kLowBits = ":low bits";
inline bool holds_low_bits(std::string_view name) { return name.ends_with(kLowBits); }

// They describe a store in words. It is taken to have the low bits of `declared`.
Schema schema_from_words(const std::map<std::string, std::string>& words, const Schema& declared);

// They keep a table for any id as records of floats, in no order. `widths` are those of the slots to read.
void read_old_records(const ShardReader& file, const std::string& table, const IdFields& fields,
                      const std::vector<Index>& widths, const RowsVisitor& visit);

}  // namespace congru
