#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tests/fuzz/mutator.h"

// The input of the handlers' fuzzer. Each line is a verb, a number and perhaps more:
//   METHOD n REQUEST  sends a request, in protobuf's text format, on call n. That call is hung up
//                     first, unless it is an open stream of the same method
//   hangup n          the client of call n goes away
//   hold n            it stops reading, or starts again
//   wait n            n hundredths of a second pass
//   save n            a checkpoint is written while the next n lines run
//   restart n         the last one is restored; as after a crash if any line has run since it began
namespace forebay::fuzz {

struct Step {
  std::string verb;
  int number = 0;
  // Set for a method. Copies share it.
  std::shared_ptr<const Message> request;
};
using Script = std::vector<Step>;

// It skips lines that make no sense.
Script ParseScript(std::string_view text);
std::string PrintScript(const Script& script);
void MutateScript(Script& script, Random& random);

bool ParseText(std::string_view text, Message& message);
// On one line.
std::string PrintText(const Message& message);

// Spells out two abbreviations, which keep a message valid while its sizes are changed. A tensor
// whose data begins with '*' lacks its batch's axes, and the rest of its data is repeated to fill
// it. A chunk's only policy version is that of each step.
void Expand(Message& message);

}  // namespace forebay::fuzz
