#include "base/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace congru {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

// A run goes on, and saves, even if nobody reads its progress any more.
void put(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

Console::Console() : terminal_(::isatty(STDERR_FILENO) == 1) {}

Console::~Console() { clear_status(); }

void Console::copy_to(const Path& log) { log_ = File::append(log); }

void Console::say(std::string_view line) {
  const std::string text = std::string(line) + "\n";
  clear_status();
  put(text);
  try {
    if (log_) log_->write(text);
  } catch (const Error&) {
    // A full disk must not hide the line that says so.
  }
}

std::optional<Index> Console::width() const {
  if (!terminal_) return std::nullopt;
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void Console::show_status(std::string_view status) {
  if (status.empty()) return clear_status();
  if (const auto columns = width()) {
    put(fmt::format("\r{}\x1b[K", status.substr(0, *columns - 1)));
    status_shown_ = true;
  }
}

void Console::clear_status() {
  if (std::exchange(status_shown_, false)) put(kClearLine);
}

void print_result(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  if (std::fputc('\n', stdout) == EOF || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

}  // namespace congru
