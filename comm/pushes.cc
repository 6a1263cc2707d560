#include "comm/pushes.h"

#include "comm/wire.h"

namespace congru {
namespace {

// Sending this many takes some ten times as long as sending a message at all.
constexpr Index kFullBundleFloats = 1 << 16;

Payload& payload_of(Gradient& part) {
  return std::visit([](auto& either) -> Payload& { return either.values; }, part);
}

}  // namespace

std::shared_ptr<Pushes::Buffer> Pushes::next_buffer(std::size_t bytes) {
  if (buffers_used_ == buffers_.size()) buffers_.push_back(std::make_shared<Buffer>());
  std::shared_ptr<Buffer>& buffer = buffers_[buffers_used_++];
  if (!is_sole_owner(buffer)) buffer = std::make_shared<Buffer>();
  buffer->resize(bytes);
  return buffer;
}

void Pushes::add(const Slice& slice, Index server, Gradient part, Wire wire, const Dense& owner,
                 ConstMatrix values) {
  Bundle& bundle = open_[server];
  bundle.server = server;
  bundle.push.step = slice.step;
  bundle.push.slice = slice.index;
  bundle.push.attempt = attempt_;
  if (device_.on_host()) {
    payload_of(part) = payload_in(owner, values);
  } else {
    const std::shared_ptr<Buffer> buffer = next_buffer(values.size() * kFloatBytes);
    bundle.download = device_.begin_download(values.data, *buffer);
    payload_of(part) = {buffer, *buffer};
  }
  if (wire == Wire::kBf16) bundle.narrow_parts.push_back(bundle.push.parts.size());
  bundle.push.parts.push_back(std::move(part));
  bundle.floats += values.size();
  if (bundle.floats >= kFullBundleFloats) close(bundle);
}

void Pushes::close(Bundle& bundle) {
  if (bundle.push.parts.empty()) return;
  device_.on_host() ? send(bundle) : landing_.push_back(std::move(bundle));
  bundle = {};
}

void Pushes::send(Bundle& bundle) {
  for (const std::size_t part : bundle.narrow_parts) {
    Payload& payload = payload_of(bundle.push.parts[part]);
    const std::shared_ptr<Buffer> halves = next_buffer(payload.bytes.size() / 2);
    narrow_gradient(payload.bytes, *halves);
    payload = {halves, *halves};
  }
  outbox_.send(server_id(bundle.server), std::move(bundle.push));
}

void Pushes::finish() {
  for (Bundle& bundle : open_) close(bundle);
  for (Bundle& bundle : landing_) {
    device_.finish_download(bundle.download);
    send(bundle);
  }
  landing_.clear();
  buffers_used_ = 0;
}

}  // namespace congru
