#include "data/arrow/arrow_file.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <numeric>

namespace congru {

ArrowFile::ArrowFile(const Path& path)
    // A few bytes of a file can claim gigabytes.
    : path_(path),
      pool_(std::make_unique<arrow::CappedMemoryPool>(arrow::system_memory_pool(), Index{1} << 30)) {
  const auto file = checked(arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ));
  if (checked(file->ReadAt(0, std::min<Index>(6, checked(file->GetSize()))))->ToString() == "ARROW1") {
    open_arrow(file);
  } else {
    open_parquet(checked(arrow::io::ReadableFile::Open(path, pool_.get())));
  }
}

void ArrowFile::refuse(std::string_view fault) const {
  throw UsageError(
      "{} cannot be read ({}); if it is whole and not encrypted, write it again in pages of less than 1 GiB, "
      "and otherwise copy it again",
      path_.string(), fault.substr(0, std::min<std::size_t>(200, fault.find('\n'))));
}

void ArrowFile::add_leaves(const arrow::DataType& type, const Leaf& leaf) {
  constexpr std::size_t kLongestName = 1024;
  if (leaf.name.size() > kLongestName) refuse("a column's name, with those around it, is longer than 1 KiB");
  if (type.id() == arrow::Type::EXTENSION)
    return add_leaves(*static_cast<const arrow::ExtensionType&>(type).storage_type(), leaf);
  if (arrow::is_list_like(type.id()) || arrow::is_list_view(type.id()))
    return add_leaves(*type.field(0)->type(), leaf);
  if (type.id() != arrow::Type::STRUCT) return leaves_.push_back(leaf);
  for (int child = 0; child < type.num_fields(); ++child) {
    Leaf inner{leaf.name + "." + type.field(child)->name(), leaf.field, leaf.children};
    inner.children.push_back(child);
    add_leaves(*type.field(child)->type(), inner);
  }
}

void ArrowFile::add_leaves(const arrow::Schema& schema) {
  for (int field = 0; field < schema.num_fields(); ++field)
    add_leaves(*schema.field(field)->type(), {schema.field(field)->name(), field});
}

void ArrowFile::open_parquet(const std::shared_ptr<arrow::io::RandomAccessFile>& file) {
  constexpr Index kBatchRows = 4096;
  parquet::ReaderProperties pages(pool_.get());
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches;
  batches.set_batch_size(kBatchRows);
  batches.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  if (const arrow::Status status = builder.Open(file, pages); !status.ok()) refuse(status.message());
  const std::shared_ptr<parquet::arrow::FileReader> reader =
      checked(builder.memory_pool(pool_.get())->properties(batches)->Build());
  std::shared_ptr<arrow::Schema> schema;
  if (const arrow::Status status = reader->GetSchema(&schema); !status.ok()) refuse(status.message());
  add_leaves(*schema);
  const std::shared_ptr<parquet::FileMetaData> metadata = reader->parquet_reader()->metadata();
  if (std::ssize(leaves_) != metadata->num_columns()) refuse("its schema does not fit its columns");
  // Some writers leave the file's own count at 0.
  for (int group = 0; group < metadata->num_row_groups(); ++group)
    rows_ += metadata->RowGroup(group)->num_rows();
  read_ = [this, reader](int leaf) -> Batches {
    std::vector<int> groups(reader->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    return [this, own = std::shared_ptr(checked(reader->GetRecordBatchReader(groups, {leaf})))] {
      const auto batch = checked(own->Next());
      return batch ? batch->column(0) : nullptr;
    };
  };
}

void ArrowFile::open_arrow(const std::shared_ptr<arrow::io::RandomAccessFile>& file) {
  arrow::ipc::IpcReadOptions options;
  options.use_threads = false;
  options.memory_pool = pool_.get();
  // The columns that are read go through the batches together, and share the present one.
  struct Reader {
    std::shared_ptr<arrow::ipc::RecordBatchFileReader> file;
    std::shared_ptr<arrow::RecordBatch> batch;
    int number = -1;
  };
  const auto reader =
      std::make_shared<Reader>(Reader{checked(arrow::ipc::RecordBatchFileReader::Open(file, options))});
  add_leaves(*reader->file->schema());
  rows_ = checked(reader->file->CountRows());
  read_ = [this, reader](int leaf) -> Batches {
    return [this, reader, leaf, next = 0]() mutable {
      if (next == reader->file->num_record_batches()) return std::shared_ptr<arrow::Array>();
      if (reader->number != next) reader->batch = checked(reader->file->ReadRecordBatch(next));
      reader->number = next++;
      // Unlike Parquet's, these arrays are the file's own bytes.
      auto array = reader->batch->column(leaves_[leaf].field);
      if (const arrow::Status status = array->ValidateFull(); !status.ok()) refuse(status.message());
      return array;
    };
  };
}

}  // namespace congru
