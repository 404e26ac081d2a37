// What a sample of each kind costs a table, at one size and at ten times that. It calls the table
// directly, since the cost of a message would only hide any growth.
//
//   forebay_bench_sampling [ROWS [REPEATS]]

#include <algorithm>

#include "core/data/columns.h"
#include "google/protobuf/text_format.h"
#include "server/catalog.h"
#include "server/replay/sampling/sampler.h"
#include "server/runtime/available_memory.h"

namespace forebay::server {
namespace {

constexpr int64_t kLanes = 64;
constexpr int64_t kEpisodeSteps = 200;
constexpr int64_t kObservationSize = 17;

struct Kind {
  const char* name;
  int64_t batch_size;
  const char* draw;
  bool updates = false;
};

struct Workload {
  const char* table;
  std::vector<Kind> kinds;
};

template <typename Message>
Message Parsed(const std::string& text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message)) std::abort();
  return message;
}

// Writes interleaved episodes as a collector does. A frame's observation begins with its step.
class Writer {
 public:
  Status Write(Table& table, int64_t steps) {
    static const SchemaPtr kSchema =
        *Schema::Create({{column::kObservation, DType::kFloat32, {kObservationSize}},
                         {column::kNextObservation, DType::kFloat32, {kObservationSize}},
                         {column::kAction, DType::kFloat32, {6}},
                         *column::Fixed(column::kReward),
                         *column::Fixed(column::kTerminated),
                         *column::Fixed(column::kTruncated),
                         *column::Fixed(column::kDone),
                         *column::Fixed(column::kTrajId)});
    FOREBAY_ASSIGN(const Batch frames, Batch::Allocate(kSchema, {steps * kLanes}));
    for (size_t i = 0; i < kSchema->size(); ++i)
      std::fill_n(frames.data(i), frames.bytes(i), std::byte{0});
    auto* const observation = frames.data<float>(column::kObservation);
    auto* const next = frames.data<float>(column::kNextObservation);
    auto* const done = frames.data<bool>(column::kDone);
    auto* const traj_id = frames.data<int64_t>(column::kTrajId);
    Incoming incoming = {frames};
    for (int64_t row = 0; row < frames.rows(); ++row, ++written_) {
      const int64_t step = StepOf(written_);
      observation[row * kObservationSize] = static_cast<float>(step);
      next[row * kObservationSize] = static_cast<float>(step + 1);
      done[row] = step + 1 == kEpisodeSteps;
      traj_id[row] = written_ / (kLanes * kEpisodeSteps) * kLanes + row % kLanes;
      if (table.kinds().uses_priorities()) incoming.priorities.push_back(random_.Uniform());
    }
    FOREBAY_ASSIGN(const int64_t key, table.Write(std::move(incoming)));
    first_key_ = key + frames.rows() - written_;
    return OkStatus();
  }

  static int64_t StepOf(int64_t number) { return number / kLanes % kEpisodeSteps; }
  int64_t StepOfKey(int64_t key) const { return StepOf(key - first_key_); }
  int64_t written() const { return written_; }

 private:
  int64_t written_ = 0;
  int64_t first_key_ = 0;
  Random random_{1};
};

// A fast wrong answer fails.
Status CheckSample(const Batch& sample, const Query& query, const Writer& writer) {
  const int64_t length = sample.rows() / query.batch_size;
  for (int64_t row = 0; row < sample.rows(); ++row) {
    const int64_t step = writer.StepOfKey(sample.data<int64_t>(column::kKey)[row / length]) +
                         row % length - query.burn_in;
    const bool real = !query.has_mask() || sample.data<bool>(column::kSampleMask)[row];
    const int64_t steps = query.n_step > 0 ? sample.data<int64_t>(column::kSteps)[row] : 1;
    const auto at = [&](const char* name) {
      return static_cast<int64_t>(sample.data<float>(name)[row * kObservationSize]);
    };
    if (real &&
        (at(column::kObservation) != step || at(column::kNextObservation) != step + steps)) {
      return absl::DataLossError("a sampled frame is wrong");
    }
  }
  return OkStatus();
}

struct Filled {
  std::shared_ptr<Table> table;
  Writer writer;
};

// Microseconds a sample.
StatusOr<double> TimeSamples(Filled& filled, const Kind& kind) {
  constexpr int kSamples = 300;
  Table& table = *filled.table;
  FOREBAY_ASSIGN(const auto sampler,
                 Sampler::Open(filled.table, kind.batch_size, Parsed<v1::DrawOptions>(kind.draw)));
  // The first request builds any index.
  do {
    table.domain()->scheduler().RunDue();
    FOREBAY_TRY(sampler->Admitted().status());
  } while (sampler->indexing());
  Random random(filled.writer.written());
  std::vector<double> priorities(kind.batch_size);
  Duration spent{};
  for (int i = 0; i < kSamples; ++i) {
    for (double& priority : priorities) priority = random.Uniform();
    const Time start = Clock::now();
    FOREBAY_ASSIGN(const bool admitted, sampler->Admitted());
    if (!admitted) return table.admission().SampleTimeout(sampler->query());
    FOREBAY_ASSIGN(const auto samples, sampler->Draw({&sampler->query().beta, 1}));
    FOREBAY_ASSIGN(const auto keys, samples[0].batch.Values<int64_t>(column::kKey));
    if (kind.updates) FOREBAY_TRY(table.UpdatePriorities(keys, priorities).status());
    spent += Clock::now() - start;
    FOREBAY_TRY(CheckSample(samples[0].batch, sampler->query(), filled.writer));
    // As in training, the table turns over, and one that consumes frames stays full.
    FOREBAY_TRY(filled.writer.Write(table, 256 / kLanes));
  }
  return 1e6 * ToSeconds(spent) / kSamples;
}

double Middle(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

Status Compare(const Workload& workload, int64_t rows, int64_t repeats) {
  Scheduler scheduler;
  Catalog catalog(scheduler, {AvailableMemory()});
  std::array<Filled, 2> tables;
  for (int64_t capacity = rows; Filled & filled : tables) {
    FOREBAY_ASSIGN(filled.table,
                   catalog.CreateTable(std::to_string(capacity),
                                       Parsed<v1::TableOptions>(fmt::format(
                                           "capacity: {} seed: 0 {}", capacity, workload.table))));
    while (filled.writer.written() < capacity + capacity / 4)
      FOREBAY_TRY(filled.writer.Write(*filled.table, 64));
    capacity *= 10;
  }
  for (const Kind& kind : workload.kinds) {
    std::vector<double> small, large, ratios;
    // They alternate, since a machine's speed drifts.
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      FOREBAY_ASSIGN(small.emplace_back(), TimeSamples(tables[0], kind));
      FOREBAY_ASSIGN(large.emplace_back(), TimeSamples(tables[1], kind));
      ratios.push_back(large.back() / small.back());
    }
    fmt::print("{:<44} {:>9.1f} {:>9.1f} {:>6.2f}\n", kind.name, Middle(small), Middle(large),
               Middle(ratios));
    std::fflush(stdout);
  }
  return OkStatus();
}

Status CompareAll(int64_t rows, int64_t repeats) {
  if (rows < 2 * kLanes * kEpisodeSteps || repeats < 1) {
    return Invalid("usage: forebay_bench_sampling [ROWS [REPEATS]], with at least {} rows",
                   2 * kLanes * kEpisodeSteps);
  }
  const std::vector<Workload> workloads = {
      {"",
       {{"256 uniform", 256, ""},
        {"256 uniform, 3-step", 256, "n_step: 3 gamma: 0.99"},
        {"16 slices of 64", 16, "slice_len: 64"},
        {"16 padded slices of 64, burn-in 16", 16, "slice_len: 64 pad: true burn_in: 16"},
        {"8 episodes of 200", 8, "episodes: true"}}},
      {"sampler: 'prioritized'",
       {{"256 prioritized", 256, ""},
        {"256 prioritized, and the update", 256, "", true},
        {"16 prioritized slices of 64, and the update", 16, "slice_len: 64", true}}},
      {"sampler: 'without_replacement'", {{"256 without replacement", 256, ""}}},
      {"sampler: 'fifo' max_times_sampled: 1", {{"256 from a queue", 256, ""}}},
      {"sampler: 'lifo' max_times_sampled: 1", {{"256 from a stack", 256, ""}}},
      {"sampler: 'max_heap' max_times_sampled: 1", {{"256 from a heap", 256, ""}}}};
  fmt::print("{:<44} {:>9} {:>9} {:>6}\n", "Microseconds a sample, by rows held", rows, 10 * rows,
             "ratio");
  for (const Workload& workload : workloads) FOREBAY_TRY(Compare(workload, rows, repeats));
  return OkStatus();
}

}  // namespace
}  // namespace forebay::server

int main(int argc, char** argv) {
  const forebay::Status status =
      forebay::server::CompareAll(argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1'000'000,
                                  argc > 2 ? std::strtol(argv[2], nullptr, 10) : 9);
  if (!status.ok()) fmt::print(stderr, "{}\n", forebay::MessageOf(status));
  return status.ok() ? 0 : 1;
}
