#include "core/wire/image_codec.h"

#include "core/wire/codec.h"
#include "tests/support/stacked_envs.h"

namespace forebay {
namespace {

ImagePacker PackerOfStacks() {
  return ImagePacker({Proto<v1::ImageColumn>("name: 'observation' stack: 4")});
}

TEST(ImageCodec, IsLosslessAndSendsEachImageOnceAcrossMessages) {
  // 3 envs take 60 steps each, in 6, 6 and 5 episodes.
  const std::map<StackedEnvs::Kind, int64_t> distinct = {
      {StackedEnvs::Kind::kRepeatsFirst, 180 + 17},
      {StackedEnvs::Kind::kPadsWithZeros, 180 + 2 * 17},
      {StackedEnvs::Kind::kPadsWithNoise, 180 + 4 * 17},
      {StackedEnvs::Kind::kApart, 4 * (180 + 17)}};
  for (const StackedEnvs::Kind kind : kStackKinds) {
    StackedEnvs envs(kind, 3, 4, 10);
    ImagePacker packer = PackerOfStacks();
    ImageUnpacker unpacker;
    int64_t sent = 0;
    for (int message = 0; message < 30; ++message) {
      const Batch frames = envs.Step(1 + message % 3);
      PackedImageList packed;
      const Batch rest = packer.Pack(frames, 3, packed);
      ASSERT_FALSE(rest.Has(column::kObservation) || rest.Has(column::kNextObservation));
      ASSERT_TRUE(Fingerprint(Must(unpacker.Unpack(rest, 3, packed))) == Fingerprint(frames));
      sent += packed[0].images().shape(0);
    }
    EXPECT_TRUE(distinct.contains(kind) ? sent == distinct.at(kind) : sent < 180 / 2) << sent;
  }
}

TEST(ImageLayouts, TheShapeShowsWhichAxisHoldsTheImages) {
  const auto image_of = [](const Shape& shape) -> StatusOr<Shape> {
    const SchemaPtr schema = Must(Schema::Create({{"x", DType::kUint8, shape}}));
    FOREBAY_ASSIGN(const ImageLayout layout, ImageLayout::Find(*schema, "x", 4));
    return layout.image.shape;
  };
  for (const auto& [stacks, image] :
       std::vector<std::pair<Shape, Shape>>{{{4}, {}},
                                            {{4, 84, 84}, {84, 84}},
                                            {{4, 84, 4}, {84, 4}},
                                            {{84, 84, 4}, {84, 84}},
                                            {{84, 84, 3, 4}, {84, 84, 3}},
                                            {{3, 4, 84, 84}, {3, 84, 84}},
                                            {{84, 84, 12}, {84, 84, 3}},
                                            {{12, 84, 84}, {3, 84, 84}},
                                            {{8, 8, 12}, {8, 8, 3}},
                                            {{120, 160, 12}, {120, 160, 3}},
                                            {{12, 120, 160}, {3, 120, 160}},
                                            {{68}, {17}}}) {
    EXPECT_EQ(Must(image_of(stacks)), image);
  }
  for (const Shape& shape : std::vector<Shape>{
           {}, {17}, {84, 84}, {64, 64, 3}, {3, 64, 64}, {12, 12, 12}, {2, 4, 4, 2}, {4, 0}}) {
    EXPECT_TRUE(IsInvalid(image_of(shape), "does not show where the images are"));
  }
}

TEST(ImageCodec, LeavesAColumnThatIsNoStackAsItIs) {
  const Batch frames = StackedEnvs(kStackKinds[0], 1, 3, 10).Step(2);
  PackedImageList packed;
  EXPECT_TRUE(Fingerprint(PackerOfStacks().Pack(frames, 1, packed)) == Fingerprint(frames));
  EXPECT_TRUE(packed.empty());
}

// Columns "0", "1" and so on, in which every row is the same image of the column's number.
PackedImageList RepeatedImages(int columns, int64_t rows, int64_t image_bytes) {
  PackedImageList packed;
  for (int i = 0; i < columns; ++i) {
    v1::PackedImages& message = *packed.Add();
    message.mutable_column()->set_name(std::to_string(i));
    message.mutable_column()->set_stack(1);
    message.mutable_sources()->Resize(static_cast<int>(rows), 0);
    const std::vector<uint8_t> image(image_bytes, static_cast<uint8_t>(i));
    EncodeBatch(Must(Batch::FromArrays({1}, {Array::Of(std::to_string(i), image, {image_bytes})})),
                *message.mutable_images());
  }
  return packed;
}

TEST(ImageCodec, UnpacksThousandsOfColumnsEachToItsPlace) {
  const Batch batch =
      Must(ImageUnpacker().Unpack(NumberedRows(0, {2}), 1, RepeatedImages(4000, 2, 1)));
  EXPECT_THAT(Integers(batch, "id"), ElementsAre(0, 1));
  for (int i = 0; i < 4000; ++i)
    ASSERT_THAT(Integers(batch, std::to_string(i)), ElementsAre(i % 256, i % 256));
}

TEST(ImageCodec, RefusesWhatIsTooLargeInAllBeforeItUnpacksAnyColumn) {
  ImageUnpacker unpacker;
  EXPECT_TRUE(Fails(unpacker.Unpack(NumberedRows(0, {1024}), 1, RepeatedImages(256, 1024, 8192)),
                    StatusCode::kResourceExhausted, "one message holds at most"));
  EXPECT_TRUE(unpacker.carried().empty());
}

TEST(ImageCodec, RefusesMalformedMessages) {
  PackedImageList good;
  const Batch rest = PackerOfStacks().Pack(StackedEnvs(kStackKinds[0], 1, 4, 10).Step(2), 1, good);
  const auto unpack = [&](const std::function<void(v1::PackedImages&)>& spoil) {
    PackedImageList packed = good;
    spoil(packed[0]);
    return ImageUnpacker().Unpack(rest, 1, packed);
  };
  EXPECT_TRUE(IsInvalid(unpack([](auto& p) { p.set_sources(5, 3); }), "no source 3"));
  EXPECT_TRUE(IsInvalid(unpack([](auto& p) { p.set_sources(0, -1); }), "no source -1"));
  EXPECT_TRUE(IsInvalid(unpack([](auto& p) { p.add_sources(0); }), "17 sources, not 16"));
  EXPECT_TRUE(IsInvalid(unpack([](auto& p) { p.mutable_column()->set_stack(0); }), "stack is 0"));
  for (const int axis : {-1, 2}) {
    EXPECT_TRUE(IsInvalid(unpack([axis](auto& p) { p.set_axis(axis); }), "there is no axis"));
  }
  EXPECT_TRUE(IsInvalid(unpack([](auto& p) {
                          p.set_axis(1);
                          p.set_concatenated(true);
                        }),
                        "there is no axis 1"));
  EXPECT_TRUE(IsInvalid(unpack([](auto& p) { p.mutable_column()->set_name("x"); }),
                        "one column of that name"));
  EXPECT_TRUE(
      IsInvalid(unpack([](auto& p) { p.mutable_images()->mutable_columns(0)->clear_data(); }),
                "has 0 bytes"));
  *good.Add() = v1::PackedImages(good[0]);
  EXPECT_TRUE(IsInvalid(ImageUnpacker().Unpack(rest, 1, good), "given twice"));
}

}  // namespace
}  // namespace forebay
