#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "core/wire/aligned_parser.h"
#include "forebay/v1/service.pb.h"
#include "tests/support/splices.h"
#include "tests/support/testing.h"

namespace forebay {
namespace {

// `fill` gets a message and a function that encodes a batch. Returns how many columns were lent.
template <typename Message, typename Fill>
size_t ExpectSameBytesAsACopy(const char* text, Fill fill) {
  auto copied = Proto<Message>(text), lent = copied;
  ZeroCopyWriter zero_copy;
  fill(copied, EncodeBatch);
  fill(lent, std::bind_front(&ZeroCopyWriter::Encode, &zero_copy));
  const ZeroCopyWriter::Spliced spliced = zero_copy.Splice(lent);
  EXPECT_TRUE(Joined(spliced) == copied.SerializeAsString()) << text;
  EXPECT_EQ(spliced.size(), copied.ByteSizeLong());
  return spliced.inserts.size();
}

TEST(ZeroCopyWriter, GiveTheBytesOfACopyAtAnyDepthAndBesideAnyKindOfField) {
  const Batch few = NumberedRows(0, {3}), many = NumberedRows(7, {300, 100});
  EXPECT_EQ(
      ExpectSameBytesAsACopy<v1::Batch>("sharing {reason: 'far'}",
                                        [&](auto& message, auto encode) { encode(many, message); }),
      3);
  EXPECT_EQ(ExpectSameBytesAsACopy<v1::ExtendRequest>(
                "table: 't' timeout: 1.5 priorities: [1, 2] previous_key: -1 id {sender: 's'}",
                [&](auto& message, auto encode) { encode(many, *message.mutable_batch()); }),
            3);
  EXPECT_EQ(ExpectSameBytesAsACopy<v1::WorkResponse>(
                "orders {step_limit: 9 weights {params {key: 'a' value: 1}} evaluation {id: 2}}",
                [&](auto& message, auto encode) {
                  encode(many, *message.mutable_orders()->mutable_weights()->mutable_tensors());
                }),
            3);
  EXPECT_EQ(ExpectSameBytesAsACopy<v1::StreamSamplesResponse>(
                "prefetch: 4",
                [&](auto& message, auto encode) {
                  for (const Batch& batch : {few, many, Batch(), many, few})
                    encode(batch, *message.add_batches());
                }),
            6);
}

TEST(ZeroCopyWriter, KeepTheirColumnsInPlaceAndAlive) {
  ZeroCopyWriter::Spliced spliced;
  const std::byte* ids = nullptr;
  {
    const Batch batch = NumberedRows(5, {10'000});
    v1::Batch message;
    ZeroCopyWriter zero_copy;
    zero_copy.Encode(batch, message);
    spliced = zero_copy.Splice(message);
    ids = batch.data(0);
  }
  // It would take the same memory from the pool.
  const Batch other = NumberedRows(99, {10'000});
  EXPECT_EQ(spliced.inserts.at(0).data.get(), ids);
  v1::Batch received;
  ASSERT_TRUE(received.ParseFromString(Joined(spliced)));
  EXPECT_EQ(Fingerprint(Must(DecodeBatch(received, nullptr))),
            Fingerprint(NumberedRows(5, {10'000})));
}

// In pieces of a size that no field lines up with.
Status Land(const std::string& bytes, AlignedParser& parser, google::protobuf::Message& message) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()), 1001);
  return parser.Parse(stream, static_cast<int>(bytes.size()), message);
}

TEST(AlignedParser, GivesAlignedBatchesInOrderThatOutliveTheirMessage) {
  auto sent = Proto<v1::StreamSamplesResponse>("prefetch: 4 since: -1");
  const Ints sizes = {3, 30'000, 0, 2000, 5};
  for (const int64_t rows : sizes) EncodeBatch(NumberedRows(rows, {rows}), *sent.add_batches());
  sent.mutable_batches(1)->mutable_sharing()->set_reason(std::string(9000, 'r'));
  AlignedParser parser;
  v1::StreamSamplesResponse received;
  Must(Land(sent.SerializeAsString(), parser, received));
  EXPECT_EQ(received.since(), -1);
  EXPECT_EQ(received.batches(1).sharing().reason().size(), 9000);
  EXPECT_TRUE(received.batches(1).columns(0).data().empty());
  std::vector<Batch> batches;
  for (const v1::Batch& message : received.batches())
    batches.push_back(Must(parser.Decode(message, Device())));

  // The next message has the same tensors' addresses, and other data in them.
  sent.mutable_batches()->SwapElements(0, 1);
  Must(Land(sent.SerializeAsString(), parser, received));
  EXPECT_EQ(Must(parser.Decode(received.batches(1), Device())).rows(), 3);
  ASSERT_EQ(batches.size(), sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    EXPECT_EQ(Fingerprint(batches[i]), Fingerprint(NumberedRows(sizes[i], {sizes[i]})));
    for (size_t c = 0; c < 3; ++c)
      EXPECT_EQ(reinterpret_cast<uintptr_t>(batches[i].data(c)) % 64, 0);
  }
}

TEST(AlignedParser, SmallColumnsShareABlockAndAViewCopiesNothing) {
  v1::Batch sent, received;
  EncodeBatch(NumberedRows(0, {3}), sent);
  AlignedParser parser;
  Must(Land(sent.SerializeAsString(), parser, received));
  const Batch small = Must(parser.Decode(received, Device()));
  EXPECT_EQ(small.data(1), small.data(0) + kAlignment);
  EXPECT_EQ(static_cast<const void*>(Must(parser.View(received)).data(0)),
            received.columns(0).data().data());

  sent.Clear();
  EncodeBatch(NumberedRows(0, {2000}), sent);
  Must(Land(sent.SerializeAsString(), parser, received));
  const Batch view = Must(parser.View(received));
  EXPECT_EQ(Fingerprint(view), Fingerprint(NumberedRows(0, {2000})));
  EXPECT_EQ(view.data(0), Must(parser.Decode(received, Device())).data(0));
}

TEST(AlignedParser, RefusesWhatIsCutShortAndChecksWhatLands) {
  v1::Batch sent, received;
  EncodeBatch(NumberedRows(0, {2000}), sent);
  const std::string bytes = sent.SerializeAsString();
  AlignedParser parser;
  for (size_t size = 1; size < bytes.size(); size += size < 60 ? 1 : 997) {
    const std::string part = bytes.substr(0, size);
    EXPECT_EQ(Land(part, parser, received).ok(), v1::Batch().ParseFromString(part)) << size;
  }
  sent.mutable_columns(0)->mutable_data()->pop_back();
  Must(Land(sent.SerializeAsString(), parser, received));
  EXPECT_TRUE(IsInvalid(parser.Decode(received, Device()), "has 15999 bytes"));
}

}  // namespace
}  // namespace forebay
