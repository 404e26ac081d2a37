#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/batch.h"

namespace google::protobuf {
class Message;
}

namespace forebay {
namespace v1 {
class Batch;
class Tensor;
}  // namespace v1

// Lets one message's large columns go out from where they lie, with the same bytes on the wire as
// if they had been copied into it. They must not change for as long as anything holds them, which
// gRPC may do after the call has ended.
class ZeroCopyWriter {
 public:
  struct Insert {
    // In the bytes around it.
    size_t offset;
    Buffer data;
    size_t size;
  };
  // A serialized message, with gaps for what is lent.
  struct Spliced {
    std::string around;
    std::vector<Insert> inserts;

    size_t size() const;
  };

  // As EncodeBatch. `message` must stay in place, and be serialized by Splice alone.
  void Encode(const Batch& batch, v1::Batch& message);
  // The same in two steps, for a batch that is still being filled: the first reads none of its
  // values, and the second comes once they are there.
  void EncodeUnfilled(const Batch& batch, v1::Batch& message);
  void CopySmallColumns();

  bool empty() const { return inserts_.empty(); }
  // `message` holds all that Encode filled.
  Spliced Splice(const google::protobuf::Message& message) const;

 private:
  Spliced Splice(const google::protobuf::Message& message, std::string_view bytes) const;

  std::vector<std::pair<v1::Tensor*, Insert>> small_;
  // By tensor.
  std::map<const google::protobuf::Message*, Insert> inserts_;
};

}  // namespace forebay
