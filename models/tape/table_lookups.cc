#include "models/tape/table_lookups.h"

namespace congru {

std::span<const Lookup> TableLookups::find(const Tape& tape) {
  tables_.resize(tape.model_info().parameters.size());
  lookups_.clear();
  for (ParameterId id = 0; id < std::ssize(tables_); ++id) {
    const Index node = tape.usages()[id].lookup;
    if (node < 0) continue;
    Table& table = tables_[id];
    const Index first = tape.buffers()[tape.nodes()[node].outputs[0]].first_tensor;
    table.index = tape.parts()[first].ids;
    if (tape.parts()[first].next_in_buffer >= 0) {
      table.joined_ids.clear();
      for (Index tensor = first; tensor >= 0; tensor = tape.parts()[tensor].next_in_buffer) {
        const Ids ids = tape.parts()[tensor].ids->ids();
        table.joined_ids.insert(table.joined_ids.end(), ids.begin(), ids.end());
      }
      table.joined.build(table.joined_ids);
      table.index = &table.joined;
    }
    if (tape.model_info().parameters[id].by_rows()) lookups_.push_back({id, table.index});
  }
  return lookups_;
}

}  // namespace congru
