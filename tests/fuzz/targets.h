#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/util/random.h"

// What libFuzzer runs. The unit tests run the same on the files in inputs/, which are its seeds and
// what it has found.
namespace forebay::fuzz {

struct Target {
  std::string name;
  // Throws if something that should hold does not. Returns whether all of the input was accepted.
  bool (*run)(std::string_view input);
  std::string (*mutate)(std::string_view input, Random& random);
};

// Its input is a Progress in text format.
Target CodecTarget();
// Its input is a script.
Target HandlersTarget();
// Its input is a checkpoint file.
Target CheckpointTarget();

inline std::vector<Target> AllTargets() {
  return {CodecTarget(), HandlersTarget(), CheckpointTarget()};
}

struct Input {
  std::string name;
  std::string bytes;
};
// In the order of their names.
std::vector<Input> InputsOf(const std::string& target);

}  // namespace forebay::fuzz
