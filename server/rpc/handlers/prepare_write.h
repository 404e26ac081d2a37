#pragma once

#include <memory>

#include "forebay/v1/service.pb.h"
#include "server/replay/table.h"

// From a caller's request to the frames that a table takes. This is the work on their bytes that
// needs nothing stored, and so is done outside the table's domain.
namespace forebay::server {

// The host memory that writes of this size take at their peak, before any cast.
double PeakBytes(const v1::WriteSize& size);
// The same for one that has arrived, with its casts. Nothing of it is checked or allocated.
double PeakBytes(const v1::ExtendRequest& request, const Casts& casts);

// What preparing a write needs to know of its table. It is made in the table's domain, and may then
// be used on any thread.
class WritePreparer {
 public:
  explicit WritePreparer(const Table& table);

  // Checks, unpacks, casts and hashes the frames, and pins them for a GPU. They may be a view of
  // the request, and then keep `owner` alive. Its errors name no table.
  StatusOr<Incoming> Prepare(const v1::ExtendRequest& request,
                             const std::shared_ptr<const void>& owner) const;

 private:
  Table::InwardCasts cast_;
  // Empty if the first write is to decide.
  std::optional<Device> device_;
};

}  // namespace forebay::server
