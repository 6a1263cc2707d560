#pragma once

#include <arrow/record_batch.h>
#include <arrow/result.h>

#include <functional>
#include <memory>

#include "base/error.h"
#include "base/file.h"

namespace congru {

// One column of plain values, which may lie inside structs and lists.
struct Leaf {
  std::string name;
  int field = 0;              // Of the schema.
  std::vector<int> children;  // The way through the structs below that.
};

// A Parquet file, or one in Arrow's own format. Every failure is a UsageError that names it.
class ArrowFile {
 public:
  explicit ArrowFile(const Path& path);

  const std::vector<Leaf>& leaves() const { return leaves_; }
  Index rows() const { return rows_; }
  // Each call gives the next batch of the leaf's field, or null at the end.
  using Batches = std::function<std::shared_ptr<arrow::Array>()>;
  Batches read(int leaf) const { return read_(leaf); }

  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  template <class T>
  T checked(arrow::Result<T> result) const {
    if (!result.ok()) refuse(result.status().message());
    return std::move(result).ValueUnsafe();
  }
  void open_parquet(const std::shared_ptr<arrow::io::RandomAccessFile>& file);
  void open_arrow(const std::shared_ptr<arrow::io::RandomAccessFile>& file);
  void add_leaves(const arrow::DataType& type, const Leaf& leaf);
  void add_leaves(const arrow::Schema& schema);

  Path path_;
  std::unique_ptr<arrow::MemoryPool> pool_;
  std::vector<Leaf> leaves_;
  Index rows_ = 0;
  std::function<Batches(int)> read_;
};

}  // namespace congru
