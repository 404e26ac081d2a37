#pragma once

#include "core/util/random.h"
#include "tests/support/cluster.h"
#include "tests/support/devices.h"

// For tests of a daemon and a trainer that share a device.
namespace forebay {

class SameHostTest : public DeviceTest {
 protected:
  Table AddThere(const std::string& options, const std::string& name = "replay") const {
    return cluster.AddTable(fmt::format("device: '{}' {}", device.Name(), options), name);
  }

  Transport Fastest() const {
    return device.is_cuda() ? Transport::kCudaIpc : Transport::kSharedMemory;
  }
  v1::SharingStatus Sharing() const { return Must(cluster.client().GetStatus()).sharing(); }

  void ExpectOnly(Transport expected) const {
    const TransportStatus status = cluster.client().transport();
    EXPECT_EQ(status.transport, expected) << status.reason;
    for (const Transport transport : kTransports) {
      EXPECT_EQ(status.Batches(transport) > 0, transport == expected)
          << NameOf(transport) << ": " << status.reason;
    }
  }

  Cluster cluster{MatchingDaemon()};
};

inline std::string OnHost(const Batch& batch) { return Fingerprint(Must(batch.To(Device()))); }

// Adds a column of random bytes for each dtype, which is named after it.
inline Batch WithEveryDType(const Batch& frames, Random& random) {
  std::vector<Column> columns;
  for (int number = 1; IsDType(number); ++number) {
    const auto dtype = static_cast<DType>(number);
    columns.push_back({std::string(NameOf(dtype)), dtype, {3}});
  }
  const Batch more = Must(Batch::Allocate(Must(Schema::Create(columns)), frames.shape()));
  for (size_t i = 0; i < more.schema().size(); ++i) {
    const int values = more.schema()[i].dtype == DType::kBool ? 2 : 256;
    std::generate_n(more.data(i), more.bytes(i),
                    [&] { return static_cast<std::byte>(random.Below(values)); });
  }
  return Must(frames.With(more));
}

}  // namespace forebay
