#include "comm/client/pushes.h"

#include "comm/messages/wire.h"

namespace congru {
namespace {

// Sending this many takes some ten times as long as sending a message at all.
constexpr Index kFullBundleFloats = 1 << 16;
// Within a host, only the message costs time.
constexpr Index kNearFactor = 16;

Payload& payload_of(Gradient& part) {
  return std::visit([](auto& either) -> Payload& { return either.values; }, part);
}

}  // namespace

Pushes::Pushes(Device& device, Index servers, Index first_server, Outbox& outbox)
    : device_(device), outbox_(outbox), servers_(servers), first_server_(first_server) {
  for (Index server = 0; server < servers; ++server)
    is_near_.push_back(device.on_host() && outbox.is_near(server_id(server)));
}

std::shared_ptr<Pushes::Buffer> Pushes::next_buffer(std::size_t bytes) {
  if (buffers_used_ == buffers_.size()) buffers_.push_back(std::make_shared<Buffer>());
  std::shared_ptr<Buffer>& buffer = buffers_[buffers_used_++];
  if (!is_sole_owner(buffer)) buffer = std::make_shared<Buffer>();
  buffer->resize(bytes);
  return buffer;
}

void Pushes::add(const Node& node, Index server, Gradient part, Wire wire, const Dense& owner,
                 ConstMatrix values) {
  while (open_.size() <= node.place) open_.emplace_back(servers_);
  Bundle& bundle = open_[node.place][server];
  bundle.server = server;
  bundle.push.step = node.compute.slice.step;
  bundle.push.slice = node.slices.first;
  bundle.push.slice_count = node.slices.count;
  bundle.push.attempt = node.compute.attempt;
  if (device_.on_host()) {
    payload_of(part) = payload_in(owner, values);
  } else {
    const std::shared_ptr<Buffer> buffer = next_buffer(values.size() * kFloatBytes);
    bundle.download = device_.begin_download(values.data, *buffer);
    payload_of(part) = {buffer, *buffer};
  }
  if (wire != Wire::kFp32)
    bundle.packings.push_back({bundle.push.parts.size(), wire, values.rows, values.cols});
  bundle.push.parts.push_back(std::move(part));
  bundle.floats += values.size();
  if (bundle.floats >= kFullBundleFloats * (is_near_[server] ? kNearFactor : 1)) close(bundle);
}

void Pushes::close(Bundle& bundle) {
  if (bundle.push.parts.empty()) return;
  device_.on_host() ? send(bundle) : landing_.push_back(std::move(bundle));
  bundle = {};
}

void Pushes::send(Bundle& bundle) {
  for (const auto& [part, wire, rows, cols] : bundle.packings) {
    Payload& payload = payload_of(bundle.push.parts[part]);
    const std::shared_ptr<Buffer> packed = next_buffer(wire_bytes(wire, rows, cols));
    pack(wire, payload.bytes, cols, *packed);
    payload = {packed, *packed};
  }
  outbox_.send(server_id(bundle.server), std::move(bundle.push));
}

void Pushes::send_full() {
  for (Bundle& bundle : landing_) {
    device_.finish_download(bundle.download);
    send(bundle);
  }
  landing_.clear();
}

void Pushes::finish() {
  for (std::vector<Bundle>& bundles : open_) {
    for (Index turn = 0; turn < servers_; ++turn) close(bundles[(first_server_ + turn) % servers_]);
  }
  send_full();
  buffers_used_ = 0;
}

}  // namespace congru
