// The outline of a trainer: it samples the table of forebay.toml and publishes to its workers.
//
//   forebay_example_trainer [HOST:PORT]

#include "client/client.h"

namespace {

forebay::Status Run(const std::string& address) {
  FOREBAY_ASSIGN(const auto client, forebay::Client::Connect(address));
  FOREBAY_ASSIGN(const auto replay, client.GetTable("replay"));
  FOREBAY_ASSIGN(const auto collector, client.GetCollector("train"));
  FOREBAY_ASSIGN(auto samples, replay.Samples(256, {.device = "cpu"}));

  for (int step = 1; step <= 1000; ++step) {
    FOREBAY_ASSIGN(const auto batch, samples.Next({.timeout = 10}));
    if (!batch) break;
    FOREBAY_ASSIGN(const auto observations, batch->Values<float>("observation"));
    if (step % 250 != 0) continue;

    // One layer, where a real trainer would have learned some: push the way the pole is falling.
    const std::vector<float> weight = {0, 0, -1, -1, 0, 0, 1, 1};
    FOREBAY_ASSIGN(const auto tensors, forebay::Batch::FromArrays(
                                           {}, {forebay::Array::Of("0.weight", weight, {2, 4})}));
    FOREBAY_ASSIGN(const int64_t version, collector.Publish(tensors, {{"epsilon", 0.05}}));
    FOREBAY_ASSIGN(const auto status, collector.GetStatus());
    fmt::print("step {}: {} observed values, mean return {:.0f}, published version {}\n", step,
               observations.size(), status.mean_return(), version);
  }
  return forebay::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const forebay::Status status = Run(argc > 1 ? argv[1] : "127.0.0.1:7410");
  if (!status.ok()) fmt::print(stderr, "{}\n", forebay::MessageOf(status));
  return status.ok() ? 0 : 1;
}
