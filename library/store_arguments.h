#pragma once

#include <fmt/format.h>

#include <functional>
#include <mutex>
#include <unordered_map>

#include "library/congru/store.h"
#include "library/store_client.h"

namespace congru {

// What a rank has declared, against which any thread can check a call. A wrong one is a StoreError.
class Declarations {
 public:
  explicit Declarations(const StoreOptions& options);

  // Checks it first, and only then asks for its values, which may be null.
  void add(ParameterSpec spec, const std::function<std::shared_ptr<const std::vector<float>>()>& values);
  void set_rule(std::string_view name, const ParameterRule& rule);
  void set_storage(std::string_view name, RowStorage storage);
  void set_form(std::string_view name, TensorForm form);
  // Returns false if they are closed.
  bool set_distribution(std::string_view name, const Distribution& distribution);
  // After this, nothing more may be added.
  void close();
  bool empty() const;

  // For a pull or a push of that many floats. It returns the parameter, which lives as long as this does.
  const ParameterSpec& checked(std::string_view name, const std::optional<Store::Rows>& rows,
                               std::optional<std::size_t> floats);

  const Optimizer& rule_of(const ParameterSpec& spec) const {
    return spec.rule ? spec.rule->optimizer : declare_.train.optimizer;
  }
  void check_state(const ParameterSpec& spec, int state) const;

  // Once they are closed.
  ParameterId id_of(const ParameterSpec& spec) const { return by_name_.at(spec.name)->id; }
  // These two close them.
  std::vector<ParameterId> ids_of(const std::vector<std::string>& names);
  ParameterGroup checked_group(const RuleGroup& group);
  const Declare& message() const { return declare_; }
  StoreClient::StartingValues take_values() { return std::exchange(values_, {}); }

 private:
  struct Entry {
    ParameterSpec spec;
    std::shared_ptr<const std::vector<float>> values;
    ParameterId id = 0;
  };

  mutable std::mutex mutex_;
  // Numbered by name, so that ranks may declare in any order.
  std::map<std::string, Entry, std::less<>> entries_;
  std::unordered_map<std::string_view, Entry*> by_name_;
  bool closed_ = false;
  Declare declare_;
  StoreClient::StartingValues values_;
};

template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (!holds) throw StoreError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

void check_rate(double rate);
AnyId checked_limits(std::string_view name, const AnyIdOptions& options);
Distribution checked_distribution(std::string_view name, const RowDistribution& distribution);
LoopSpec checked_loop(std::int64_t steps, const LoopOptions& options);

}  // namespace congru
