#include "worker/traffic.h"

#include <numeric>
#include <random>

namespace congru {
namespace {

class Traffic final : public Model {
 public:
  explicit Traffic(const Parts& parts)
      : device_(parts.device), specs_(parts.model_info.parameters), ids_(parts.job.model.samples) {
    for (const ParameterSpec& spec : specs_)
      tables_.push_back({{}, RowSparse(device_, spec.rows(), spec.cols())});
  }

  void begin(Parameters& parameters, const Slice& slice, const Slice& /*likely_next*/) override {
    std::minstd_rand random(slice.step * kMostTasks + slice.index);
    lookups_.clear();
    for (ParameterId id = 0; id < std::ssize(specs_); ++id) {
      if (!specs_[id].by_rows()) continue;
      const Index stripe = specs_[id].rows() / std::ssize(ids_);
      std::iota(ids_.begin(), ids_.end(), 0);
      for (Index& row : std::span(ids_).first(stripe > 1 ? ids_.size() : 0))
        row = row * stripe + static_cast<Index>(random()) % stripe;
      tables_[id].index.build(ids_);
      lookups_.push_back({id, &tables_[id].index});
    }
    parameters.pull(slice, lookups_);
  }

  std::optional<Score> advance(Parameters& parameters) override {
    parameters.set_tokens(1);
    for (ParameterId id = 0; id < std::ssize(specs_); ++id) {
      auto& [index, rows] = tables_[id];
      rows.clear();
      const Matrix gradient = specs_[id].by_rows() ? rows.append(index.ids()) : parameters.gradient(id);
      // Pages that were never written are all one page, which would be read much too quickly.
      if (!written_) device_.zero(gradient);
      specs_[id].by_rows() ? parameters.push(id, rows) : parameters.push(id);
    }
    parameters.end_slice();
    written_ = true;
    return Score{0, 1};
  }

 private:
  struct Rows {
    RowIndex index;
    RowSparse gradient;
  };

  Device& device_;
  const std::vector<ParameterSpec>& specs_;
  std::vector<Index> ids_;
  std::vector<Rows> tables_;  // By parameter.
  std::vector<Lookup> lookups_;
  bool written_ = false;
};

class LinkTraffic final : public Model {
 public:
  explicit LinkTraffic(const Parts& parts)
      : layout_(parts.model_info, parts.job.cluster.servers),
        nothing_(parts.device, layout_.parameter(0).rows(), layout_.parameter(0).cols()) {}

  void begin(Parameters& parameters, const Slice& slice, const Slice& /*likely_next*/) override {
    const Index server = server_measured(slice.step, slice.index, layout_.shards());
    std::vector<Index> ids;
    for (Index row = 0; row < nothing_.rows(); ++row) {
      if (layout_.shard_of_row(0, row) == server) ids.push_back(row);
    }
    index_.build(ids);
    const Lookup lookup{0, &index_};
    parameters.pull(slice, {&lookup, 1});
  }

  std::optional<Score> advance(Parameters& parameters) override {
    parameters.push(0, nothing_);
    parameters.end_slice();
    return Score{0, 1};
  }

 private:
  Layout layout_;
  RowSparse nothing_;
  RowIndex index_;
};

}  // namespace

std::unique_ptr<Model> link_traffic_model(const Parts& parts) { return std::make_unique<LinkTraffic>(parts); }

std::unique_ptr<Model> traffic_model(const Parts& parts) { return std::make_unique<Traffic>(parts); }

}  // namespace congru
