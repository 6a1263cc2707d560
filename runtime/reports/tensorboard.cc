#include "runtime/reports/tensorboard.h"

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <bit>
#include <chrono>
#include <protozero/pbf_writer.hpp>

namespace congru {
namespace {

// The fields' numbers in TensorFlow's event.proto and summary.proto.
enum EventField : protozero::pbf_tag_type {
  kWallTime = 1,
  kStep = 2,
  kFileVersion = 3,
  kSummary = 5,
  kSessionLog = 7
};
enum SummaryField : protozero::pbf_tag_type { kValue = 1 };
enum ValueField : protozero::pbf_tag_type { kTag = 1, kSimpleValue = 2 };
enum SessionField : protozero::pbf_tag_type { kStatus = 1 };
constexpr int kSessionStart = 1;

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
File new_event_file(const Path& folder) {
  std::filesystem::create_directories(folder);
  return File::create(folder / fmt::format("events.out.tfevents.{:.6f}.congru", seconds_since_1970()));
}

template <class Fill>
std::string event_at(Index step, const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(kWallTime, seconds_since_1970());
  event.add_int64(kStep, step);
  fill(event);
  return bytes;
}

std::string bytes_of(auto number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string with_checksum(std::string bytes) {
  const std::uint32_t crc =
      ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), ~0U);
  return bytes + bytes_of(std::rotr(crc, 15) + 0xA282EAD8U);
}

}  // namespace

TensorBoard::TensorBoard(const Path& folder) : file_(new_event_file(folder)) {
  write(event_at(0, [](protozero::pbf_writer& event) { event.add_string(kFileVersion, "brain.Event:2"); }));
}

void TensorBoard::write(std::string_view event) {
  file_.write(with_checksum(bytes_of(std::uint64_t{event.size()})) + with_checksum(std::string(event)));
}

void TensorBoard::add(Index step, std::string_view group, const std::vector<Figure>& figures) {
  write(event_at(step, [&](protozero::pbf_writer& event) {
    protozero::pbf_writer summary(event, kSummary);
    for (const Figure& figure : figures) {
      protozero::pbf_writer value(summary, kValue);
      value.add_string(kTag, fmt::format("{}/{}", group, figure.key));
      value.add_float(kSimpleValue, static_cast<float>(figure.value));
    }
  }));
}

void TensorBoard::go_back_to(Index step) {
  write(event_at(step + 1, [](protozero::pbf_writer& event) {
    protozero::pbf_writer(event, kSessionLog).add_enum(kStatus, kSessionStart);
  }));
}

}  // namespace congru
