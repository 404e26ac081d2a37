#include "server/rpc/handlers/prepare_write.h"

#include "core/wire/codec.h"
#include "core/wire/image_codec.h"

namespace forebay::server {
namespace {

// Each frame's row, lane, hashes, slot and place in a plan.
constexpr double kWorkingBytesPerFrame = 56;

StatusOr<Device> OriginOf(const v1::ExtendRequest& request) {
  if (request.has_host_device()) return Device::Parse(request.host_device());
  if (!request.has_gpu()) return Device();
  if (const std::optional<Device> gpu = Device::WithUuid(request.gpu())) return *gpu;
  return Error(StatusCode::kFailedPrecondition,
               "its device is \"auto\", and the write comes from a GPU that the daemon does not "
               "have{}; name the table's device",
               Gpus().ok() ? "" : fmt::format(" ({})", MessageOf(Gpus().status())));
}

}  // namespace

// Twice the bytes: first gRPC has a copy, and later the real rows may be copied or pinned.
double PeakBytes(const v1::WriteSize& size) {
  const auto count = [](int64_t given) { return static_cast<double>(std::max<int64_t>(given, 0)); };
  return 2 * count(size.bytes()) + kWorkingBytesPerFrame * count(size.frames());
}

double PeakBytes(const v1::ExtendRequest& request, const Casts& casts) {
  const Shape shape(request.batch().shape().begin(), request.batch().shape().end());
  v1::WriteSize size;
  size.set_bytes(static_cast<int64_t>(request.ByteSizeLong()));
  size.set_frames(CountElements(shape).value_or(0));
  double bytes = PeakBytes(size);
  for (const v1::Tensor& tensor : request.batch().columns())
    bytes += static_cast<double>(tensor.data().size()) * casts.InwardGrowth(tensor);
  for (const v1::PackedImages& packed : request.images()) {
    for (const v1::Tensor& tensor : packed.images().columns())
      bytes += UnpackedBytes(packed) * (2 + casts.InwardGrowth(tensor));
  }
  return bytes;
}

WritePreparer::WritePreparer(const Table& table) : cast_(table.CastsForCaller()) {
  if (table.contents() != nullptr || table.options().device() != kAutoDevice)
    device_ = table.DeviceAfter(Device());
}

StatusOr<Incoming> WritePreparer::Prepare(const v1::ExtendRequest& request,
                                          const std::shared_ptr<const void>& owner) const {
  FOREBAY_ASSIGN(Batch batch, DecodeBatch(request.batch(), owner));
  FOREBAY_ASSIGN(batch, ImageUnpacker().Unpack(batch, 1, request.images()));
  FOREBAY_ASSIGN(const Batch cast, cast_(batch));
  const WriteContext context = {.handle = request.handle(),
                                .session = request.session(),
                                .first_write = request.first_write(),
                                .one_step = request.one_step(),
                                .mask = SpanOf(request.mask()),
                                .uncast = &batch};
  FOREBAY_ASSIGN(Incoming incoming,
                 Ingest(cast, request.writer(), SpanOf(request.priorities()), context));
  if (!device_) {
    FOREBAY_ASSIGN(incoming.origin, OriginOf(request));
  }
  if (device_.value_or(incoming.origin).is_cuda())
    incoming.frames = incoming.frames.PinMemory().value_or(incoming.frames);
  return incoming;
}

}  // namespace forebay::server
