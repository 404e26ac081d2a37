#include "tests/fuzz/stage.h"
#include "tests/fuzz/targets.h"

namespace forebay::fuzz {
namespace {

bool RunHandlers(std::string_view input) {
  const Script script = ParseScript(input);
  Stage stage;
  stage.Play(script);
  const bool accepted =
      stage.errors() == 0 && std::ssize(script) == std::count(input.begin(), input.end(), '\n');
  // Whatever state the calls have led to can be described, saved and restored.
  static const auto* const kEnding = new Script(ParseScript("GetStatus 9\nsave 0\nrestart 0"));
  stage.Play(*kEnding);
  return accepted;
}

std::string MutateCalls(std::string_view input, Random& random) {
  Script script = ParseScript(input);
  MutateScript(script, random);
  return PrintScript(script);
}

}  // namespace

Target HandlersTarget() { return {"handlers", RunHandlers, MutateCalls}; }

}  // namespace forebay::fuzz
