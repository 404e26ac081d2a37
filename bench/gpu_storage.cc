// How near a table's storage comes to plain copies of the same bytes, for gathers and writes of
// pixel rows. It leaves out selectors and messages.
//
//   forebay_bench_gpu_storage [DEVICE [ROWS [REPEATS]]]

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/data/batch_ops.h"
#include "core/data/columns.h"
#include "core/util/clock.h"
#include "core/util/random.h"
#include "server/replay/storage/row_store.h"
#include "server/replay/storage/staged_store.h"

namespace forebay::server {
namespace {

constexpr int64_t kBatchRows = 1024;
constexpr int64_t kFewestRows = 4 * kBatchRows;
constexpr double kTargetShare = 0.8;

using Plan = std::span<const int64_t>;

StatusOr<SchemaPtr> PixelSchema() {
  return Schema::Create({{column::kObservation, DType::kUint8, {4, 84, 84}},
                         {column::kNextObservation, DType::kUint8, {4, 84, 84}},
                         {column::kAction, DType::kInt64, {}},
                         *column::Fixed(column::kReward),
                         *column::Fixed(column::kTerminated),
                         *column::Fixed(column::kTruncated),
                         *column::Fixed(column::kDone)});
}

// Every byte of a row follows from its id.
void FillRows(const Batch& rows, std::span<const int64_t> ids) {
  for (size_t i = 0; i < rows.schema().size(); ++i) {
    const Column& column = rows.schema()[i];
    const int64_t bytes = column.bytes();
    const uint64_t mask = column.dtype == DType::kBool ? 1 : ~uint64_t{0};
    for (int64_t row = 0; row < rows.rows(); ++row) {
      Random random(MixSeed(ids[row], {i}));
      for (int64_t at = 0; at < bytes; at += 8) {
        const uint64_t bits = random.Bits() & mask;
        std::memcpy(rows.data(i) + row * bytes + at, &bits, std::min<int64_t>(8, bytes - at));
      }
    }
  }
}

// Storage that remembers which row it put into each slot, and the bare copies to compare it with.
// Nothing waits for the device but Check, Restage and the caller.
class Rig {
 public:
  Status Open(Device device, int64_t rows) {
    const Place host = {.pinned = device.is_cuda()};
    FOREBAY_ASSIGN(const SchemaPtr schema, PixelSchema());
    FOREBAY_ASSIGN(auto columns, AllocateColumns(*schema, rows, {device}, Reuse::kNever));
    storage_ = Batch(schema, {rows}, std::move(columns), {device});
    FOREBAY_ASSIGN(staged_, Batch::Allocate(schema, {kBatchRows}, host));
    FOREBAY_ASSIGN(gathered_, Batch::Allocate(schema, {kBatchRows}, {device}));
    FOREBAY_ASSIGN(bare_source_, AllocateBuffer(bytes(), host));
    FOREBAY_ASSIGN(bare_target_, AllocateBuffer(bytes(), {device}));
    FOREBAY_ASSIGN(std::unique_ptr<Stream> stream, Stream::Create(device));
    queue_ = CopyQueue::Of(std::move(stream));
    // As AllocateRowStore does for a table, but with the columns still in reach.
    store_ = ViewAsRowStore(storage_, *queue_);
    if (device.is_cuda()) store_ = WithStagedWrites(std::move(store_), *queue_);
    std::fill_n(bare_source_.get(), bytes(), std::byte{1});

    ids_.resize(rows);
    in_order_.resize(rows);
    std::iota(in_order_.begin(), in_order_.end(), 0);
    shuffled_ = in_order_;
    Random random(0);
    for (int64_t i = rows - 1; i > 0; --i) std::swap(shuffled_[i], shuffled_[random.Below(i + 1)]);
    for (int64_t first = 0; first < rows; first += kBatchRows) {
      FOREBAY_TRY(Restage());
      FOREBAY_TRY(Write(Plan(in_order_).subspan(std::min(first, rows - kBatchRows), kBatchRows)));
    }
    return queue_->Synchronize();
  }

  Status Gather() { return GatherBy(NextPlan(shuffled_)); }
  Status WriteInOrder() { return Write(NextPlan(in_order_)); }
  Status WriteScattered() { return Write(NextPlan(shuffled_)); }

  // From another part of the storage each time, since a GPU's cache can hold most of one batch.
  Status CopyOnDevice() {
    const size_t pixels = storage_.schema().Find(column::kObservation).value();
    const int64_t stride = CeilDivide(bytes(), 4096) * 4096;
    const int64_t offset = turn_++ % (storage_.bytes(pixels) / stride) * stride;
    return queue_->Copy(bare_target_.get(), storage_.data(pixels) + offset, bytes());
  }
  Status CopyFromHost() { return queue_->Copy(bare_target_.get(), bare_source_.get(), bytes()); }

  // Later writes bring new rows, so that one which does nothing is found out.
  Status Restage() {
    FOREBAY_TRY(queue_->Synchronize());
    for (int64_t& id : staged_ids_) id = next_id_++;
    FillRows(staged_, staged_ids_);
    return OkStatus();
  }

  // A fast wrong answer fails: this reads back the slots of the last gather or write. It goes round
  // the store, whose reads upload what is staged, so a write that its timing left staged fails too.
  Status Check() {
    FOREBAY_TRY(GatherBy(last_plan_));
    FOREBAY_TRY(queue_->Synchronize());
    FOREBAY_ASSIGN(const Batch found, gathered_.To(Device()));
    FOREBAY_ASSIGN(const Batch expected, Batch::Allocate(found.shared_schema(), found.shape()));
    std::vector<int64_t> ids;
    for (const int64_t slot : last_plan_) ids.push_back(ids_[slot]);
    FillRows(expected, ids);
    for (size_t i = 0; i < found.schema().size(); ++i) {
      if (std::memcmp(found.data(i), expected.data(i), found.bytes(i)) != 0) {
        return Error(StatusCode::kDataLoss, "column {} is wrong", found.schema()[i].name);
      }
    }
    return OkStatus();
  }

  CopyQueue& queue() { return *queue_; }
  int64_t bytes() const { return kBatchRows * storage_.schema().row_bytes(); }

 private:
  Plan NextPlan(Plan slots) {
    return slots.subspan(turn_++ % (std::ssize(slots) / kBatchRows) * kBatchRows, kBatchRows);
  }

  Status GatherBy(Plan plan) {
    last_plan_ = plan;
    return queue_->Gather(GatherColumns(storage_, gathered_), plan);
  }

  Status Write(Plan plan) {
    last_plan_ = plan;
    for (int64_t row = 0; row < kBatchRows; ++row) ids_[plan[row]] = staged_ids_[row];
    return store_->Write(staged_, plan);
  }

  Batch storage_, staged_, gathered_;
  Buffer bare_source_, bare_target_;
  // After the memory, so that its work ends before that is released.
  std::unique_ptr<RowStore> store_;
  std::unique_ptr<CopyQueue> queue_;
  std::vector<int64_t> in_order_, shuffled_, ids_;
  std::vector<int64_t> staged_ids_ = std::vector<int64_t>(kBatchRows);
  Plan last_plan_;
  int64_t next_id_ = 0;
  int64_t turn_ = 0;
};

using Operation = Status (Rig::*)();

struct Contest {
  const char* name;
  Operation ours;
  Operation bare;
};

// Operations are queued in bursts, so that the wait for the last hardly counts.
StatusOr<double> GigabytesASecond(Rig& rig, Operation operation) {
  constexpr int kBurst = 16;
  constexpr double kSeconds = 0.05;
  const Time start = Clock::now();
  double seconds = 0;
  int64_t done = 0;
  for (; seconds < kSeconds; done += kBurst) {
    for (int i = 0; i < kBurst; ++i) FOREBAY_TRY((rig.*operation)());
    FOREBAY_TRY(rig.queue().Synchronize());
    seconds = ToSeconds(Clock::now() - start);
  }
  return 1e-9 * static_cast<double>(done * rig.bytes()) / seconds;
}

double MedianOf(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

Status Race(Rig& rig, const Contest& contest, int64_t repeats, bool on_gpu) {
  // Loads the kernel and fills the pools.
  FOREBAY_TRY(GigabytesASecond(rig, contest.ours).status());
  std::vector<double> ours, bare, shares;
  // They alternate, since a machine's speed drifts.
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    FOREBAY_TRY(rig.Restage());
    FOREBAY_ASSIGN(bare.emplace_back(), GigabytesASecond(rig, contest.bare));
    FOREBAY_ASSIGN(ours.emplace_back(), GigabytesASecond(rig, contest.ours));
    FOREBAY_TRY(Within(contest.name, rig.Check()));
    shares.push_back(ours.back() / bare.back());
  }
  const double share = MedianOf(shares);
  const char* const verdict = share >= kTargetShare ? "met" : "missed";
  fmt::print("{}: {:.1f} GB/s, {:.0f}% of the copy's {:.1f}; target {:.0f}%: {}\n", contest.name,
             MedianOf(ours), 100 * share, MedianOf(bare), 100 * kTargetShare,
             on_gpu ? verdict : "not a GPU figure");
  std::fflush(stdout);
  return OkStatus();
}

Status RaceAll(std::string_view device_name, int64_t rows, int64_t repeats) {
  if (rows < kFewestRows || repeats < 1) {
    return Invalid(
        "usage: forebay_bench_gpu_storage [DEVICE [ROWS [REPEATS]]], with at least {} rows",
        kFewestRows);
  }
  FOREBAY_ASSIGN(const Device device, Device::Parse(device_name));
  Rig rig;
  FOREBAY_TRY(rig.Open(device, rows));
  fmt::print("{} pixel rows at a time, of {} on {}; medians of {}\n", kBatchRows, rows,
             device.is_cuda() ? Gpus()->at(device.index()).name : "the host", repeats);
  for (const Contest& contest :
       {Contest{"gather", &Rig::Gather, &Rig::CopyOnDevice},
        Contest{"write in order", &Rig::WriteInOrder, &Rig::CopyFromHost},
        Contest{"write to scattered slots", &Rig::WriteScattered, &Rig::CopyFromHost}}) {
    FOREBAY_TRY(Race(rig, contest, repeats, device.is_cuda()));
  }
  return OkStatus();
}

}  // namespace
}  // namespace forebay::server

int main(int argc, char** argv) {
  const forebay::Status status = forebay::server::RaceAll(
      argc > 1 ? argv[1] : "cuda", argc > 2 ? std::strtol(argv[2], nullptr, 10) : 50'000,
      argc > 3 ? std::strtol(argv[3], nullptr, 10) : 9);
  if (!status.ok()) fmt::print(stderr, "{}\n", forebay::MessageOf(status));
  return status.ok() ? 0 : 1;
}
