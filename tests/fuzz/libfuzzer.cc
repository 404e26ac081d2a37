// libFuzzer's entry points: forebay_fuzz --target=NAME [LIBFUZZER FLAGS] CORPUS... See ./dev fuzz.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/fuzz/targets.h"

namespace {

forebay::fuzz::Target& ChosenTarget() {
  static forebay::fuzz::Target target;
  return target;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (const forebay::fuzz::Target& target : forebay::fuzz::AllTargets()) {
    if (*argc < 2 || (*argv)[1] != "--target=" + target.name) continue;
    ChosenTarget() = target;
    return 0;
  }
  std::fputs("the first argument must be --target=codec, handlers or checkpoint\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  ChosenTarget().run({data, size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  forebay::Random random(seed);
  const std::string changed = ChosenTarget().mutate({data, size}, random);
  return changed.copy(data, most);
}
