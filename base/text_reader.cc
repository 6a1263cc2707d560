#include "base/text_reader.h"

#include <unicode/ucnv.h>
#include <unicode/ustring.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/file_bytes.h"
#include "base/scan_progress.h"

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

// By their first bytes.
void refuse_other_table_formats(const std::string& name, std::string_view start) {
  struct Format {
    std::string_view magic;
    std::string_view what;
    std::string_view conversion;
  };
  constexpr std::array<Format, 4> kFormats{
      {{"PAR1", "a Parquet file", "name it as a table, and neither pipe it in nor compress it"},
       {"ARROW1", "an Arrow file", "name it as a table, and neither pipe it in nor compress it"},
       {"PK\x03\x04", "an Excel workbook, or another zip archive",
        R"(save the sheet as "CSV UTF-8", or unzip the archive)"},
       {"\xD0\xCF\x11\xE0", "an Excel workbook", R"(save the sheet as "CSV UTF-8")"}}};
  for (const Format& format : kFormats) {
    if (start.starts_with(format.magic) && start.find('\0') != std::string_view::npos) {
      throw UsageError("{} is {}, and not text; {}", name, format.what, format.conversion);
    }
  }
}

// Nothing if the text does not show it. A file of such lines may still have a few line feeds inside cells.
std::optional<bool> returns_end_lines(std::string_view text) {
  const Index feeds = std::ranges::count(text, '\n');
  Index returns = 0;
  for (std::size_t at = 0; at + 1 < text.size(); ++at)
    returns += text[at] == '\r' && text[at + 1] != '\n' ? 1 : 0;
  return feeds + returns == 0 ? std::nullopt : std::optional(returns > 4 * feeds);
}

}  // namespace

bool is_known_encoding(const std::string& encoding) {
  return !encoding.empty() && open_converter(encoding).isValid() != 0;
}

bool is_utf8(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<std::int32_t>(text.size()), &status);
  return status != U_INVALID_CHAR_FOUND;
}

std::string encoding_of(const Path& path, const std::string& earlier) {
  if (earlier == "utf-8" || !std::filesystem::is_regular_file(path)) return earlier;
  try {
    bool is_ascii = true;
    TextReader reader = TextReader::open(path, "utf-8");
    for (std::string_view text; !(text = reader.next()).empty();)
      is_ascii = is_ascii && std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
    return is_ascii && !reader.has_byte_order_mark() && !earlier.starts_with("utf") ? earlier : "utf-8";
  } catch (const UsageError&) {
    return earlier;
  }
}

class TextReader::Decoder {
 public:
  explicit Decoder(const std::string& encoding)
      : from_(open_converter(encoding)), to_(open_converter("utf-8")) {
    expect(from_.isValid() != 0, "a known encoding");
  }

  // Stops at the first bad byte. Empty input marks the end.
  std::string_view decode(std::string_view raw) {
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
TextReader& TextReader::operator=(TextReader&&) noexcept = default;
TextReader::~TextReader() = default;

TextReader TextReader::open(const Path& path, const std::string& encoding, ScanProgress* progress) {
  return {path.string(), encoding, [=, file = std::make_shared<FileBytes>(path)](std::span<char> raw) {
            const Index count = file->read(raw);
            if (progress != nullptr) progress->reading(path, file->share_read());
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
  while (!at_end_ && !fault_) {
    const std::string_view raw(raw_.data(), source_(raw_));
    at_end_ = raw.empty();
    if (at_start_) refuse_other_table_formats(name_, raw);
    const std::string_view decoded = decoder_->decode(raw);
    const std::size_t zero = decoded.find('\0');
    std::string_view text = unify_line_ends(decoded.substr(0, zero));
    if (!text.empty() && std::exchange(at_start_, false) && text.starts_with(kByteOrderMark)) {
      text.remove_prefix(kByteOrderMark.size());
      has_byte_order_mark_ = true;
    }
    line_ += std::ranges::count(text, '\n');
    if (decoder_->failed() || zero != std::string_view::npos)
      fault_ = describe_fault(raw.find('\0') != std::string_view::npos);
    if (!text.empty()) return text;
  }
  if (fault_) throw UsageError("{}", *fault_);
  return {};
}

std::string_view TextReader::unify_line_ends(std::string_view text) {
  if (!returns_end_lines_)
    returns_end_lines_ = returns_end_lines(after_return_ ? fmt::format("\r{}", text) : text);
  if (!after_return_ && text.find('\r') == std::string_view::npos) return text;
  const char lone_return = returns_end_lines_.value_or(true) ? '\n' : '\r';
  unified_.clear();
  for (const char letter : text) {
    if (std::exchange(after_return_, letter == '\r') && letter != '\n') unified_ += lone_return;
    if (letter != '\r') unified_ += letter;
  }
  if (at_end_ && after_return_) unified_ += '\n';
  return unified_;
}

std::string TextReader::describe_fault(bool binary) const {
  const Index line = line_ + (after_return_ && returns_end_lines_.value_or(true) ? 1 : 0);
  if (binary) {
    return fmt::format(
        "{}:{}: this is binary data, not {} text; unpack it or save it as plain text or, if it is UTF-16, "
        "set data.encoding = \"utf-16\"",
        name_, line, encoding_);
  }
  return fmt::format(
      "{}:{}: the byte 0x{:02X} is not valid in {}; set data.encoding to the file's encoding, such as "
      "\"utf-8\", \"windows-1252\" or \"latin-1\"",
      name_, line, decoder_->bad_byte(), encoding_);
}

}  // namespace congru
