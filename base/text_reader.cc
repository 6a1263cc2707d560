#include "base/text_reader.h"

#include <unicode/ucnv.h>
#include <unicode/ustring.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace congru {
namespace {

constexpr Index kChunkBytes = 1 << 16;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

icu::LocalUConverterPointer open_converter(const std::string& encoding) {
  UErrorCode status = U_ZERO_ERROR;
  icu::LocalUConverterPointer converter(ucnv_open(encoding.c_str(), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  return converter;
}

std::string system_reason() { return std::generic_category().message(errno); }

}  // namespace

bool is_known_encoding(const std::string& encoding) {
  return !encoding.empty() && open_converter(encoding).isValid() != 0;
}

bool is_utf8(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<std::int32_t>(text.size()), &status);
  return status != U_INVALID_CHAR_FOUND;
}

class TextReader::Decoder {
 public:
  explicit Decoder(const std::string& encoding)
      : from_(open_converter(encoding)), to_(open_converter("utf-8")) {
    expect(from_.isValid() != 0, "a known encoding");
  }

  // Stops at the first bad byte. Empty input marks the end.
  std::span<char> decode(std::string_view raw) {
    const char* source = raw.data();
    char* target = text_.data();
    ucnv_convertEx(to_.getAlias(), from_.getAlias(), &target, text_.data() + text_.size(), &source,
                   raw.data() + raw.size(), pivot_.data(), &pivot_source_, &pivot_target_,
                   pivot_.data() + pivot_.size(), 0, static_cast<UBool>(raw.empty()), &status_);
    return {text_.data(), target};
  }

  bool failed() const { return U_FAILURE(status_) != 0; }

  unsigned bad_byte() const {
    std::array<char, 32> bytes{};
    auto length = static_cast<std::int8_t>(bytes.size());
    UErrorCode status = U_ZERO_ERROR;
    ucnv_getInvalidChars(from_.getAlias(), bytes.data(), &length, &status);
    return static_cast<unsigned char>(bytes[0]);
  }

 private:
  icu::LocalUConverterPointer from_;
  icu::LocalUConverterPointer to_;
  UErrorCode status_ = U_ZERO_ERROR;
  std::array<UChar, 1024> pivot_{};
  UChar* pivot_source_ = pivot_.data();
  UChar* pivot_target_ = pivot_.data();
  // No encoding turns a chunk into more UTF-8 than this.
  std::vector<char> text_ = std::vector<char>(8 * kChunkBytes);
};

TextReader::TextReader(std::string name, const std::string& encoding, Source source)
    : name_(std::move(name)),
      encoding_(encoding),
      source_(std::move(source)),
      decoder_(std::make_unique<Decoder>(encoding)),
      raw_(kChunkBytes) {}

TextReader::TextReader(TextReader&&) noexcept = default;
TextReader::~TextReader() = default;

TextReader TextReader::open(const Path& path, const std::string& encoding) {
  gzFile opened = gzopen(path.c_str(), "rbe");
  if (opened == nullptr) throw UsageError("cannot open {}: {}", path.string(), system_reason());
  const std::shared_ptr<gzFile_s> file(opened, gzclose);
  return {path.string(), encoding, [file, path](std::span<char> raw) {
            const int count = gzread(file.get(), raw.data(), static_cast<unsigned>(raw.size()));
            int status = Z_OK;
            gzerror(file.get(), &status);
            if (status == Z_ERRNO) throw UsageError("cannot read {}: {}", path.string(), system_reason());
            if (status != Z_OK) {
              throw UsageError("{} is a damaged or unfinished gzip file; copy or compress it again",
                               path.string());
            }
            return count;
          }};
}

TextReader TextReader::standard_input(const std::string& encoding) {
  return {"standard input", encoding, [](std::span<char> raw) {
            const ssize_t count = TEMP_FAILURE_RETRY(::read(STDIN_FILENO, raw.data(), raw.size()));
            if (count < 0) throw UsageError("cannot read standard input: {}", system_reason());
            return count;
          }};
}

std::string_view TextReader::next() {
  while (!at_end_) {
    const std::string_view raw(raw_.data(), source_(raw_));
    at_end_ = raw.empty();
    std::string_view text = unify_line_ends(decoder_->decode(raw));
    if (decoder_->failed() || text.find('\0') != std::string_view::npos) fail(text, raw);
    if (!text.empty() && std::exchange(at_start_, false) && text.starts_with(kByteOrderMark)) {
      text.remove_prefix(kByteOrderMark.size());
    }
    line_ += std::ranges::count(text, '\n');
    if (!text.empty()) return text;
  }
  return {};
}

std::string_view TextReader::unify_line_ends(std::span<char> text) {
  const std::string_view whole(text.data(), text.size());
  if (!after_return_ && whole.find('\r') == std::string_view::npos) return whole;
  std::size_t size = 0;
  for (const char letter : text) {
    if (letter != '\n' || !after_return_) text[size++] = letter == '\r' ? '\n' : letter;
    after_return_ = letter == '\r';
  }
  return whole.substr(0, size);
}

void TextReader::fail(std::string_view decoded, std::string_view raw) const {
  const Index line = line_ + std::ranges::count(decoded.substr(0, decoded.find('\0')), '\n');
  if (raw.find('\0') != std::string_view::npos) {
    throw UsageError(
        "{}:{}: this is binary data, not {} text; unpack it or save it as plain text or, if it is UTF-16, "
        "set data.encoding = \"utf-16\"",
        name_, line, encoding_);
  }
  throw UsageError(
      "{}:{}: the byte 0x{:02X} is not valid in {}; set data.encoding to the file's encoding, such as "
      "\"utf-8\", \"windows-1252\" or \"latin-1\"",
      name_, line, decoder_->bad_byte(), encoding_);
}

}  // namespace congru
