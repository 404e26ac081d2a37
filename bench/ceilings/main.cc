#include "bench/ceilings/ceilings.h"

int main(int argc, char** argv) {
  const std::string operation = argc >= 3 ? argv[1] : "";
  const double seconds = argc >= 3 ? std::strtod(argv[2], nullptr) : 0;
  const int loops = argc == 4 ? static_cast<int>(std::strtol(argv[3], nullptr, 10)) : 2;
  if ((operation != "loops" && operation != "stream") || !(seconds > 0) || loops < 1) {
    fmt::print(stderr, "usage: forebay_bench_ceilings loops SECONDS [COUNT] | stream SECONDS\n");
    return 2;
  }
  const auto rate =
      operation == "loops" ? forebay::BareLoops(seconds, loops) : forebay::BareStream(seconds);
  if (!rate.ok()) {
    fmt::print(stderr, "{}\n", forebay::MessageOf(rate.status()));
    return 1;
  }
  fmt::print("{}\n", *rate);
  return 0;
}
