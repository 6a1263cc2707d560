#include "launch/cluster/uploads.h"

#include <condition_variable>
#include <mutex>

#include "base/console.h"

namespace congru {
namespace {

void copy_file(const InputFile& from, Index size, OutputFile& to) {
  constexpr Index kBytesAtOnce = 1 << 20;
  std::vector<std::byte> bytes;
  for (Index first = 0; first < size; first += kBytesAtOnce) {
    bytes.resize(chunk(size, first, kBytesAtOnce).count);
    from.read(first, bytes);
    to.write(bytes);
  }
  to.finish();
}

}  // namespace

Uploads::Uploads(RunFolder folder, const Path& url)
    : folder_(std::move(folder)), remote_(full_folder_name(url)), files_(file_system_of(remote_.root())) {
  files_->make_folder(remote_.tensorboard());
  if (files_->exists(remote_.metrics())) {
    const std::unique_ptr<InputFile> earlier = files_->open(remote_.metrics());
    copy_file(*earlier, sizes_[folder_.metrics()] = earlier->size(),
              *file_system_of(folder_.root())->create(folder_.metrics()));
  }
  uploader_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, std::chrono::seconds(30), [&] { return stop.stop_requested(); }))
      upload();
  });
}

Uploads::~Uploads() {
  uploader_ = {};
  upload();
}

void Uploads::upload() noexcept try {
  std::vector<Path> paths{folder_.metrics()};
  for (const std::string& name : file_system_of(folder_.root())->names_in(folder_.tensorboard()))
    paths.push_back(folder_.tensorboard() / name);
  for (const Path& path : paths) {
    if (!has_appeared(path)) continue;
    const File file = File::open(path);
    const Index size = file.size();
    if (size != sizes_[path])
      copy_file(file, size, *files_->create(remote_.root() / path.lexically_relative(folder_.root())));
    sizes_[path] = size;
  }
} catch (const std::exception& error) {
  Console().warn(fmt::format("the metrics were not uploaded: {}", error.what()));
}

}  // namespace congru
