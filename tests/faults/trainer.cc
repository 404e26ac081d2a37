// One trainer of the fault test: trainer ADDRESS ROLE SERIAL. It prints a line of numbers for each
// answer that it gets, and ends only with an error.
//   write   first id, count and first key of each write to the table "written"
//   feed    the same for the table "queue"
//   take    the keys and ids of each sample of that queue
//   stream  the number of each batch of a stream from "written", whose rows it checks
//   read    each batch of the collector "rounds": a version that it published, and then the seed,
//           step and trajectory id of each real frame

#include <thread>

#include "client/client.h"
#include "fmt/ranges.h"
#include "tests/support/testing.h"

namespace forebay {
namespace {

// One write, so that a kill leaves no half of a line.
void Say(const Ints& numbers) {
  fmt::print("{}\n", fmt::join(numbers, " "));
  std::fflush(stdout);
  // Leaves the processor to the others, and keeps a long run's tables small.
  std::this_thread::sleep_for(std::chrono::milliseconds(4));
}

[[noreturn]] void WriteRows(const Table& table, int64_t serial) {
  for (int64_t id = serial << 32;;) {
    const Ints keys =
        Must(table.Extend(NumberedSteps(id, 1 + id % 3), {.writer = std::to_string(serial)}));
    Say({id, std::ssize(keys), keys[0]});
    id += std::ssize(keys);
  }
}

[[noreturn]] void TakeRows(const Table& table) {
  for (;;) {
    const Batch sample = Must(table.Sample(2));
    if (!AreNumberedRows(sample)) throw std::runtime_error("a row is torn");
    const Ints keys = Integers(sample, column::kKey);
    const Ints ids = Integers(sample, "id");
    Say({keys[0], ids[0], keys[1], ids[1]});
  }
}

[[noreturn]] void StreamRows(const Table& table) {
  SampleStream samples = Must(table.Samples(8, {.prefetch = 4}));
  for (int64_t number = 0;; ++number) {
    if (!AreNumberedRows(Must(samples.Next()).value())) throw std::runtime_error("a row is torn");
    Say({number});
  }
}

[[noreturn]] void ReadRounds(const Collector& collector) {
  for (;;) {
    Ints line = {Must(collector.PublishParams({}))};
    const StatusOr<std::optional<Batch>> next = collector.Next();
    if (next.status().code() == kWorkerError) continue;
    const Batch batch = Must(next).value();
    const Ints origins = Integers(batch, "observation/id");
    const Ints ids = Integers(batch, column::kTrajId);
    for (int64_t row = 0; row < batch.rows(); ++row) {
      if (ids[row] >= 0)
        line.insert(line.end(), {origins[4 * row + 3], origins[4 * row + 2], ids[row]});
    }
    Say(line);
  }
}

void Train(const std::string& address, const std::string& role, int64_t serial) {
  const Client client = Must(Client::Connect(
      address, {.connect_timeout = 600,
                .on_warning = [](const v1::Warning&) {},
                .transport = serial % 2 == 0 ? TransportChoice::kAuto : TransportChoice::kGrpc}));
  if (role == "write") WriteRows(Must(client.GetTable("written")), serial);
  if (role == "feed") WriteRows(Must(client.GetTable("queue")), serial);
  if (role == "take") TakeRows(Must(client.GetTable("queue")));
  if (role == "stream") StreamRows(Must(client.GetTable("written")));
  if (role == "read") ReadRounds(Must(client.GetCollector("rounds")));
}

}  // namespace
}  // namespace forebay

int main(int argc, char** argv) {
  try {
    if (argc == 4) forebay::Train(argv[1], argv[2], std::stoll(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "trainer %s failed: %s\n", argv[2], error.what());
  }
  return 1;
}
