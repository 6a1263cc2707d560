#pragma once

#include <congru/store.h>
#include <gtest/gtest.h>

#include <functional>
#include <type_traits>

namespace congru::test {

using Rule = StoreOptions::Rule;
using Floats = std::vector<float>;
using Ids = std::vector<std::int64_t>;

// Clang denies this, and breaks the type without a word, if it is examined before Store is complete.
static_assert(std::is_default_constructible_v<Store::Values>);

inline Floats pulled(Store& store, std::string_view name, std::size_t size) {
  Floats values(size, -99);
  store.pull(name, values);
  return values;
}

inline Floats pulled(Store& store, std::string_view name, const Ids& rows, std::size_t columns) {
  Floats values(rows.size() * columns, -99);
  store.pull(name, rows, values);
  return values;
}

// 1, 2 and 3, which add up to 6.
inline float share_of(const Store& store) { return static_cast<float>(store.rank() + 1); }

// Adagrad moves a weight by the gradient over the root of all squares so far: 3 / 3, and then 4 / 5.
inline Store adagrad_store() {
  Store store({.rule = Rule::kAdagrad, .rate = 1});
  store.declare_dense("dense", 1);
  store.declare_table("table", 40, 1);
  return store;
}

inline void adagrad_step(Store& store, float gradient) {
  if (store.rank() == 0) store.push("dense", Floats{gradient});
  if (store.rank() == 0) store.push("table", Ids{7, 32}, Floats{gradient, -gradient});
  store.step();
}

inline std::filesystem::path scratch(const char* name) {
  return std::filesystem::path(std::getenv("SCRATCH")) / name;
}

template <class Exception>
void expect_refusal(const std::function<void()>& call, const std::vector<std::string>& parts) {
  try {
    call();
    ADD_FAILURE() << "nothing was thrown, with " << parts.front();
  } catch (const Exception& error) {
    for (const std::string& part : parts)
      EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
  }
}

}  // namespace congru::test
