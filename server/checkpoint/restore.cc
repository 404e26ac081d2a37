#include "server/checkpoint/restore.h"

#include "core/util/text.h"
#include "core/wire/codec.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/checkpoint/collector_codec.h"
#include "server/checkpoint/records.h"
#include "server/checkpoint/table_codec.h"
#include "server/replay/contents_restorer.h"

namespace forebay::server {
namespace {

// A daemon would have to run for days without a checkpoint to use more.
constexpr int64_t kBlocksBeyondCheckpoint = 1000;

// Every int64 of a Saved message is a count, so no sum of a few can overflow after this.
Status CheckCounts(const google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->type() == FieldDescriptor::TYPE_INT64 && !field->is_repeated()) {
      const int64_t count = reflection.GetInt64(message, field);
      FOREBAY_TRY(Sound(count >= 0 && count <= int64_t{1} << 61, std::string(field->name())));
    }
    const google::protobuf::Descriptor* const type = field->message_type();
    if (type == nullptr ||
        (!std::string(type->name()).starts_with("Saved") && type != v1::Weights::descriptor()))
      continue;
    if (!field->is_repeated()) FOREBAY_TRY(CheckCounts(reflection.GetMessage(message, field)));
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
      FOREBAY_TRY(CheckCounts(reflection.GetRepeatedMessage(message, field, i)));
    }
  }
  return OkStatus();
}

// `name` is where a table was, or is to go.
StatusOr<std::string> DeviceToRestoreOn(const std::string& name, const v1::ServerOptions& server) {
  if (name == kAutoDevice) return name;
  FOREBAY_TRY(Device::CheckSpelling(name));
  const bool moves = name.starts_with("cuda") && server.has_restore_device();
  const StatusOr<Device> device = Device::Parse(moves ? server.restore_device() : name);
  if (device.ok()) return device->Name();
  return Error(StatusCode::kFailedPrecondition, "{}; restore_device can put it elsewhere",
               MessageOf(device.status()));
}

class Restore {
 public:
  Restore(RecordReader reader, const RestoreOptions& options, Catalog& catalog)
      : reader_(std::move(reader)), options_(options), catalog_(catalog) {}

  StatusOr<double> Run() {
    FOREBAY_TRY(ReadHead());
    const v1::SavedCatalog& saved = head_->catalog();
    if (options_.number && saved.number() != *options_.number) {
      return Error(StatusCode::kDataLoss, "it is a copy of checkpoint {}", saved.number());
    }
    IdAllocator& id_allocator = catalog_.id_allocator();
    FOREBAY_TRY(options_.reservations != nullptr
                    ? id_allocator.Resume(*options_.reservations, options_.crashed)
                    : id_allocator.Resume(saved.reservations(), true, kBlocksBeyondCheckpoint));
    id_allocator.NoteCheckpoint(saved.reservations());
    if (options_.crashed || options_.reservations == nullptr)
      restoring_.crash = id_allocator.floors();

    for (const v1::SavedTable& table : saved.tables()) FOREBAY_TRY(BeginTable(table));
    FOREBAY_TRY(ReadPieces());
    for (Filling& filling : tables_) {
      if (filling.contents) FOREBAY_TRY(filling.table->Named(filling.contents->Finish(restoring_)));
    }
    for (const v1::SavedCollector& kept : saved.collectors()) {
      FOREBAY_TRY(Sound(!catalog_.FindCollector(kept.name()).ok(), "a name that comes twice"));
      FOREBAY_ASSIGN(const auto collector, catalog_.CreateCollector(kept.name(), kept.options()));
      const DomainLock entered({collector->domain()});
      FOREBAY_TRY(collector->Named(CollectorCodec::Restore(kept, restoring_, *collector)));
    }
    FOREBAY_TRY(catalog_.dedup_cache().Restore(saved, attachments_));
    catalog_.declared() = saved.declared();
    return saved.time();
  }

 private:
  struct Filling {
    std::shared_ptr<Table> table;
    std::optional<ContentsRestorer> contents;
  };

  Status ReadHead() {
    for (;;) {
      head_ = std::make_shared<v1::CheckpointRecord>();
      FOREBAY_TRY(reader_.Read(*head_));
      if (!head_->has_attachment()) break;
      FOREBAY_ASSIGN(Batch attachment, DecodeBatch(head_->attachment(), head_));
      attachments_.Add(std::move(attachment));
    }
    FOREBAY_TRY(Sound(head_->has_catalog(), "the order of its records"));
    return CheckCounts(head_->catalog());
  }

  Status BeginTable(const v1::SavedTable& saved) {
    FOREBAY_TRY(Sound(!catalog_.FindTable(saved.name()).ok(), "a name that comes twice"));
    v1::TableOptions options = saved.options();
    const auto declared = options_.server.tables().find(saved.name());
    const bool is_declared = declared != options_.server.tables().end();
    if (is_declared) {
      options.set_device(declared->second.has_device() ? declared->second.device() : "cpu");
    }
    const bool follows_contents = options.device() == kAutoDevice && saved.has_contents();
    const StatusOr<std::string> name = DeviceToRestoreOn(
        follows_contents ? saved.contents().device() : options.device(),
        is_declared && !follows_contents ? v1::ServerOptions::default_instance() : options_.server);
    FOREBAY_TRY(Within("table " + Quote(saved.name()), name.status()));
    if (!follows_contents) options.set_device(*name);
    Filling& filling = tables_.emplace_back();
    FOREBAY_ASSIGN(filling.table, catalog_.CreateTable(saved.name(), options));
    FOREBAY_TRY(TableCodec::Restore(saved, Device::Parse(*name).value_or(Device()), restoring_,
                                    *filling.table));
    if (!saved.has_contents()) return OkStatus();
    FOREBAY_ASSIGN(filling.contents,
                   ContentsRestorer::Begin(*filling.table->contents(), saved.contents()));
    return OkStatus();
  }

  Status ReadPieces() {
    for (v1::CheckpointRecord record;;) {
      FOREBAY_TRY(reader_.Read(record));
      if (!record.has_piece()) return Sound(record.end() && reader_.at_end(), "the way it ends");
      const v1::SavedPiece& piece = record.piece();
      FOREBAY_TRY(Sound(piece.table() >= 0 && piece.table() < std::ssize(tables_) &&
                            tables_[piece.table()].contents,
                        "the table that a piece names"));
      Filling& filling = tables_[piece.table()];
      FOREBAY_ASSIGN(Batch values, DecodeBatch(piece.values(), nullptr));
      FOREBAY_TRY(filling.table->Named(filling.contents->Add(piece, std::move(values))));
    }
  }

  RecordReader reader_;
  const RestoreOptions& options_;
  Catalog& catalog_;
  std::shared_ptr<v1::CheckpointRecord> head_;
  Attachments attachments_;
  Restoring restoring_ = {attachments_};
  std::vector<Filling> tables_;
};

}  // namespace

StatusOr<double> RestoreCheckpoint(const File& file, const RestoreOptions& options,
                                   Catalog& catalog) {
  FOREBAY_ASSIGN(const int64_t size, file.Size());
  FOREBAY_ASSIGN(RecordReader reader, RecordReader::Open(file, 0, size));
  StatusOr<double> time = Restore(std::move(reader), options, catalog).Run();
  if (time.ok()) return time;
  catalog.Clear();
  // What would be a caller's mistake is, in a checkpoint, damage.
  const bool malformed = absl::IsInvalidArgument(time.status()) || absl::IsNotFound(time.status());
  return malformed ? absl::DataLossError(MessageOf(time.status())) : time.status();
}

}  // namespace forebay::server
