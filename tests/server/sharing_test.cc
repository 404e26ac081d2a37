#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <deque>

#include "core/wire/codec.h"
#include "server/sharing/response_buffer.h"
#include "tests/support/splices.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

RingHeader& HeaderOf(const SharedMemory& memory) {
  return *reinterpret_cast<RingHeader*>(memory.data());
}

TEST(SharedMemory, IsItsUsersAloneCannotShrinkAndOutlastsItsCreator) {
  auto created = Must(SharedMemory::Create(8192));
  const auto mapped = Must(SharedMemory::Map(created->file()));
  created->data()[8191] = std::byte{7};
  struct stat facts = {};
  fstat(created->file().fd(), &facts);
  EXPECT_EQ(facts.st_mode & 0777, 0600);
  EXPECT_NE(ftruncate(created->file().fd(), 0), 0);
  created.reset();
  EXPECT_EQ(mapped->data()[8191], std::byte{7});
  EXPECT_FALSE(mapped->CheckOffered().ok());
}

TEST(SharedMemory, OpensNoOtherFileThatADaemonNames) {
  const auto created = Must(SharedMemory::Create(4096));
  const TempFolder folder;
  v1::SharedFile file = created->file();
  file.set_fd(open(folder.Write("private", "text").c_str(), O_RDWR));
  EXPECT_TRUE(Fails(SharedMemory::Map(file), StatusCode::kFailedPrecondition, "another host"));
  close(file.fd());
  file = created->file();
  file.set_name("forebay-another");
  EXPECT_TRUE(Fails(SharedMemory::Map(file), StatusCode::kFailedPrecondition, "another host"));
}

TEST(Ring, BlocksThatAreOutNeverOverlapAndAllRoomComesBack) {
  constexpr int64_t kWindow = 1 << 16;
  const int64_t size = Ring::BytesFor(Device(), kWindow);
  const auto ring = Must(Ring::Create(Device(), kWindow, {}));
  const auto client = Must(SharedMemory::Map(ring->file()));
  Random random(1);
  std::map<int64_t, std::pair<int64_t, int>> out;
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    const int64_t bytes = kAlignment * (1 + random.Below(200));
    ring->Sweep();
    if (v1::SharedBlock block; ring->Reserve(bytes, block) != nullptr) {
      const auto after = out.lower_bound(block.offset());
      ASSERT_LE(block.offset() + bytes, after == out.end() ? size : after->first);
      ASSERT_TRUE(after == out.begin() || std::prev(after)->second.first <= block.offset());
      for (const auto& [offset, other] : out) ASSERT_NE(other.second, block.ticket());
      ring->Keep(block.ticket(), {});
      out[block.offset()] = {block.offset() + bytes, block.ticket()};
    } else {
      ++refused;
    }
    if (random.Below(3) == 0) continue;
    const auto released = std::next(out.begin(), random.Below(std::ssize(out)));
    HeaderOf(*client).tickets[released->second.second] = RingHeader::kFree;
    out.erase(released);
  }
  EXPECT_GT(refused, 100);
  for (const auto& [offset, block] : out)
    HeaderOf(*client).tickets[block.second] = RingHeader::kFree;
  ring->Sweep();
  v1::SharedBlock whole;
  EXPECT_NE(ring->Reserve(size, whole), nullptr);
}

class ResponseBuffers : public ::testing::Test {
 protected:
  ResponseBuffers() { request.set_lease(lease->name()); }

  StatusOr<v1::Batch> Send(int64_t rows) {
    v1::Batch sent;
    ZeroCopyWriter zero_copy;
    FOREBAY_TRY(ResponseBuffer(leases, request, zero_copy, scheduler.now())
                    .SendCopy(NumberedRows(0, {rows}), sent));
    zero_copy.CopySmallColumns();
    v1::Batch received;
    EXPECT_TRUE(received.ParseFromString(Joined(zero_copy.Splice(sent))));
    return received;
  }

  v1::SharingStatus Described() const {
    v1::SharingStatus status;
    leases.Describe(status);
    return status;
  }

  Scheduler scheduler;
  const DomainPtr domain = MakeSerialRuntime(scheduler)->MakeDomain();
  MemoryBudget memory{int64_t{1} << 30};
  Leases leases{domain, 8 << 20, memory};
  std::shared_ptr<Lease> lease = leases.Open();
  v1::Sharing request;
};

TEST_F(ResponseBuffers, AClientThatGivesNothingBackMeetsTheLimitAndThenGetsMessages) {
  int blocks = 0;
  while (Must(Send(10'000)).sharing().has_block()) ASSERT_LT(++blocks, 100);
  EXPECT_GT(blocks, 10);
  EXPECT_LE(Described().bytes(), 8 << 20);
  const v1::Batch message = Must(Send(10'000));
  EXPECT_THAT(message.sharing().reason(), HasSubstr("raise shared_memory_limit"));
  EXPECT_TRUE(AreNumberedRows(Must(DecodeBatch(message, nullptr))));
  request.set_required(true);
  EXPECT_TRUE(Fails(Send(10'000), StatusCode::kResourceExhausted, "shared_memory_limit"));

  lease.reset();
  EXPECT_EQ(Described().bytes(), 0);
  EXPECT_TRUE(Must(Send(1)).sharing().lease_ended());
}

TEST_F(ResponseBuffers, AnOutgrownRingIsFreedOnlyOnceItsBlocksHaveArrivedAndTheClientHasClosedIt) {
  const v1::SharedBlock first = Must(Send(1)).sharing().block();
  const auto small = Must(SharedMemory::Map(first.ring()));
  EXPECT_NE(Must(Send(30'000)).sharing().block().ring().name(), first.ring().name());
  EXPECT_EQ(HeaderOf(*small).unwanted, 0);
  HeaderOf(*small).tickets[first.ticket()] = RingHeader::kLent;
  EXPECT_NE(Must(Send(1)).sharing().block().ring().name(), first.ring().name());
  EXPECT_EQ(HeaderOf(*small).unwanted, 1);
  const int64_t both = Described().bytes();
  // However slow the client is, and with no further call.
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(Described().bytes(), both);
    HeaderOf(*small).closed = i == 3 ? 1 : 0;
    ASSERT_NE(scheduler.NextDeadline(), kNever);
    scheduler.SetTime(scheduler.NextDeadline());
    scheduler.RunDue();
  }
  EXPECT_EQ(Described().bytes(), both - HeaderOf(*small).bytes);
  EXPECT_EQ(scheduler.NextDeadline(), kNever);
}

TEST_F(ResponseBuffers, RingsLeaveMostDescriptorsToConnections) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit low = {40, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  Leases few(domain, int64_t{1} << 30, memory);
  setrlimit(RLIMIT_NOFILE, &limit);
  std::deque<std::shared_ptr<Lease>> clients;
  v1::SharedBlock block;
  for (int i = 0; i < 10; ++i)
    Must(clients.emplace_back(few.Open())->Reserve(Device(), 64, 64, Time(), block));
  EXPECT_TRUE(Fails(clients.emplace_back(few.Open())->Reserve(Device(), 64, 64, Time(), block),
                    StatusCode::kResourceExhausted, "limit on open files"));
  clients.pop_front();
  EXPECT_TRUE(clients.back()->Reserve(Device(), 64, 64, Time(), block).ok());
}

TEST_F(ResponseBuffers, ABlockThatIsNotSentIsTakenBack) {
  const BlockLayout layout(NumberedRows(0, {1}).shared_schema(), {1});
  ZeroCopyWriter zero_copy;
  EXPECT_NE(
      Must(
          ResponseBuffer(leases, request, zero_copy, scheduler.now()).Reserve(Device(), layout, 1)),
      nullptr);
  EXPECT_EQ(Must(Send(1)).sharing().block().offset(), 0);
}

TEST_F(ResponseBuffers, ABlockCanBeReadOnceAndThenNoRingIsUsed) {
  const v1::SharedBlock block = Must(Send(5)).sharing().block();
  v1::Batches read;
  Must(lease->ReadBlock(block, read));
  EXPECT_EQ(Fingerprint(Must(DecodeBatch(read.batches(0), nullptr))),
            Fingerprint(NumberedRows(0, {5})));
  EXPECT_TRUE(Fails(lease->ReadBlock(block, read), StatusCode::kNotFound, "no block"));
  EXPECT_TRUE(Fails(lease->ReadBlock({}, read), StatusCode::kNotFound, "no such ring"));
  EXPECT_THAT(Must(Send(5)).sharing().reason(), HasSubstr("could not map"));
}

}  // namespace
}  // namespace forebay::server
