#include "cli/top/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace forebay::cli {
namespace {

// The other screen, no cursor, and no wrapping, so that the terminal cuts long lines itself.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr std::string_view kHome = "\x1b[H";
constexpr std::string_view kClearLine = "\x1b[2K";
constexpr std::string_view kClearBelow = "\x1b[J";

bool Put(std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
         std::fflush(stdout) == 0;
}

bool CanRedraw() {
  const char* const terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && terminal != nullptr && terminal != std::string_view("dumb");
}

}  // namespace

Screen::Screen(bool plain) : is_live_(!plain && CanRedraw()) {
  if (!is_live_) return;
  Put(kEnter);
  termios modes = {};
  // A job in the background would be stopped for changing them.
  if (tcgetpgrp(STDIN_FILENO) != getpgrp() || tcgetattr(STDIN_FILENO, &modes) != 0) return;
  keyboard_ = modes;
  modes.c_lflag &= ~(ICANON | ECHO);
  modes.c_cc[VMIN] = 1;
  // Either would hand the shell a terminal in this state.
  modes.c_cc[VSUSP] = modes.c_cc[VQUIT] = _POSIX_VDISABLE;
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

Screen::~Screen() {
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*keyboard_);
  if (is_live_) Put(kLeave);
}

size_t Screen::rows() const {
  winsize size = {};
  const bool known = is_live_ && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0;
  return known ? size.ws_row : SIZE_MAX;
}

bool Screen::Show(const std::vector<std::string>& lines) const {
  std::string page(is_live_ ? kHome : "");
  for (size_t i = 0; i < lines.size(); ++i) {
    if (is_live_) page += i + 1 < lines.size() ? kClearLine : kClearBelow;
    page += lines[i];
    // After a terminal's last row, a line break would scroll it.
    if (!is_live_ || i + 1 < lines.size()) page += '\n';
  }
  return Put(is_live_ ? page : page + '\n');
}

bool Screen::AwaitQuit(Time deadline) {
  pollfd input = {keyboard_ && !input_ended_ ? STDIN_FILENO : -1, POLLIN, 0};
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  if (poll(&input, 1, static_cast<int>(std::max<int64_t>(left.count(), 0))) <= 0) return false;
  char key = 0;
  input_ended_ = read(STDIN_FILENO, &key, 1) != 1;
  return key == 'q' || key == 'Q';
}

}  // namespace forebay::cli
