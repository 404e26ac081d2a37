#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <vector>

#include "core/util/clock.h"

namespace forebay::cli {

// Standard output as a series of pages. On a terminal each replaces the last, and the terminal is
// put back as it was when this ends. Elsewhere they follow one another, as plain text.
class Screen {
 public:
  explicit Screen(bool plain);
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  bool is_live() const { return is_live_; }
  size_t rows() const;
  // False if nobody reads any more.
  bool Show(const std::vector<std::string>& lines) const;
  // Waits until the deadline, or for a key. Returns whether that was the one to quit.
  bool AwaitQuit(Time deadline);

 private:
  const bool is_live_;
  // Set while keys are read one by one.
  std::optional<termios> keyboard_;
  bool input_ended_ = false;
};

}  // namespace forebay::cli
