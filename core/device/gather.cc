#include "core/device/gather.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/device/convert.h"
#include "core/device/interleave.h"

namespace forebay {
namespace {

// Calls `fill` with each row's source and target, and zeroes the rows that have no source. With
// kBytes known, each memcpy or memset is one or two moves; 0 stands for any size.
template <size_t kBytes, typename Fill>
void FillRows(const GatherColumn& column, const int64_t* plan, size_t rows, Fill fill) {
  constexpr size_t kLookAhead = 16;
  const size_t from_bytes = kBytes > 0 ? kBytes : column.elements * SizeOf(column.source_dtype);
  const size_t to_bytes = kBytes > 0 ? kBytes : column.elements * SizeOf(column.target_dtype);
  const size_t group = column.group_rows > 0 ? column.group_rows : rows;
  const std::byte* const source = column.source;
  for (size_t row = 0; row < rows;) {
    std::byte* target = column.TargetOf(static_cast<int64_t>(row));
    for (const size_t end = std::min(rows, row + group); row < end; ++row, target += to_bytes) {
      if (row + kLookAhead < rows && plan[row + kLookAhead] != kZeroRow) {
        const std::byte* const ahead = source + plan[row + kLookAhead] * from_bytes;
        __builtin_prefetch(ahead);
        // A row of another size may straddle two cache lines.
        if (kBytes == 0) __builtin_prefetch(ahead + std::min<size_t>(from_bytes, 128) - 1);
      }
      if (plan[row] == kZeroRow) {
        std::memset(target, 0, to_bytes);
      } else {
        fill(source + plan[row] * from_bytes, target, to_bytes);
      }
    }
  }
}

template <size_t kBytes>
void CopyRows(const GatherColumn& column, const int64_t* plan, size_t rows) {
  FillRows<kBytes>(column, plan, rows, [](const std::byte* from, std::byte* to, size_t bytes) {
    std::memcpy(to, from, bytes);
  });
}

// For rows of kPiece bytes or more. The last piece overlaps the one before it.
template <size_t kPiece>
void CopyShortRows(const GatherColumn& column, const int64_t* plan, size_t rows) {
  FillRows<0>(column, plan, rows, [](const std::byte* from, std::byte* to, size_t bytes) {
    for (size_t at = 0; at + kPiece < bytes; at += kPiece) std::memcpy(to + at, from + at, kPiece);
    std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
  });
}

// For a plan whose rows mostly follow one another, as a slice's do.
void CopyRuns(const GatherColumn& column, const int64_t* plan, size_t rows) {
  const size_t bytes = column.elements * SizeOf(column.source_dtype);
  const size_t group = column.group_rows > 0 ? column.group_rows : rows;
  for (size_t row = 0, end = 0; row < rows; row = end) {
    const size_t last = std::min(rows, (row / group + 1) * group);
    const int64_t step = plan[row] == kZeroRow ? 0 : 1;
    for (end = row + 1; end < last && plan[end] == plan[end - 1] + step;) ++end;
    std::byte* const target = column.TargetOf(static_cast<int64_t>(row));
    plan[row] == kZeroRow
        ? std::memset(target, 0, (end - row) * bytes)
        : std::memcpy(target, column.source + plan[row] * bytes, (end - row) * bytes);
  }
}

// Judged by its first rows. Any mover gives the same bytes.
bool HasLongRuns(const int64_t* plan, size_t rows) {
  constexpr size_t kRun = 16;
  return rows >= kRun && std::adjacent_find(plan, plan + kRun, [](int64_t row, int64_t next) {
                           return next != row + 1;
                         }) == plan + kRun;
}

void ScatterRows(const GatherColumn& column, const int64_t* plan, size_t rows) {
  const size_t bytes = column.elements * SizeOf(column.source_dtype);
  for (size_t row = 0; row < rows; ++row) {
    if (plan[row] == kZeroRow) continue;
    std::memcpy(column.target + plan[row] * bytes, column.source + row * bytes, bytes);
  }
}

void CastRows(const GatherColumn& column, const int64_t* plan, size_t rows) {
  const size_t from_size = SizeOf(column.source_dtype);
  const size_t to_size = SizeOf(column.target_dtype);
  FillRows<0>(column, plan, rows, [&](const std::byte* from, std::byte* to, size_t bytes) {
    for (size_t done = 0; done < bytes; done += to_size, from += from_size) {
      CastValue(column, from, to + done);
    }
  });
}

// A narrow dtype has few values, so each is cast once and then looked up.
template <typename From, typename To>
void LookUpRows(const GatherColumn& column, const int64_t* plan, size_t rows) {
  std::vector<To> results(size_t{1} << (8 * sizeof(From)));
  for (size_t i = 0; i < results.size(); ++i) {
    // As wide as any dtype, which the compiler cannot tell is not needed.
    uint64_t value = i;
    CastValue(column, reinterpret_cast<std::byte*>(&value), reinterpret_cast<std::byte*>(&value));
    results[i] = static_cast<To>(value);
  }
  const To* const table = results.data();
  FillRows<0>(column, plan, rows, [table](const std::byte* from, std::byte* to, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(To); ++i) {
      convert::Store(to + i * sizeof(To), table[convert::Load<From>(from + i * sizeof(From))]);
    }
  });
}

using RowMover = void (*)(const GatherColumn&, const int64_t*, size_t);

template <typename From>
RowMover LookUpFor(DType target) {
  if (SizeOf(target) == 1) return LookUpRows<From, uint8_t>;
  if (SizeOf(target) == 2) return LookUpRows<From, uint16_t>;
  return SizeOf(target) == 4 ? LookUpRows<From, uint32_t> : LookUpRows<From, uint64_t>;
}

RowMover MoverFor(const GatherColumn& column, const int64_t* plan, size_t rows) {
  const int64_t size = SizeOf(column.source_dtype);
  if (column.scatter) return ScatterRows;
  if (column.casts()) {
    const size_t values = rows * column.elements;
    if (size == 1 && values > 1 << 9) return LookUpFor<uint8_t>(column.target_dtype);
    if (size == 2 && values > 1 << 17) return LookUpFor<uint16_t>(column.target_dtype);
    return CastRows;
  }
  if (HasLongRuns(plan, rows)) return CopyRuns;
  switch (column.elements * size) {
    case 1:
      return CopyRows<1>;
    case 4:
      return CopyRows<4>;
    case 8:
      return CopyRows<8>;
    case 16:
      return CopyRows<16>;
    default:
      return column.elements * size > 16 && column.elements * size <= 128 ? CopyShortRows<16>
                                                                          : CopyRows<0>;
  }
}

// Gathers a few stacks at a time into memory that stays in the cache, and interleaves them from
// there.
void GatherInterleaved(const GatherColumn& column, const int64_t* plan, size_t rows) {
  constexpr size_t kValuesAtATime = 1 << 18;
  const size_t stack = column.stack;
  const size_t at_a_time = std::min(rows, (kValuesAtATime / (stack * column.elements) + 1) * stack);
  const int64_t size = SizeOf(column.target_dtype);
  const size_t row_bytes = column.elements * size;
  const Interleaving how = {column.stack, column.elements / column.piece_elements,
                            column.piece_elements * size};
  std::vector<std::byte> images(at_a_time * row_bytes);
  GatherColumn planar = column;
  planar.target = images.data();
  planar.group_rows = planar.stack = 0;
  for (size_t first = 0; first < rows; first += at_a_time) {
    const size_t count = std::min(at_a_time, rows - first);
    MoverFor(planar, plan + first, count)(planar, plan + first, count);
    for (size_t row = 0; row < count; row += stack) {
      Interleave(how, &images[row * row_bytes], column.TargetOf(static_cast<int64_t>(first + row)));
    }
  }
}

}  // namespace

void GatherRowsOnHost(const GatherColumn& column, const int64_t* plan, int64_t first, int64_t end) {
  while (first < end) {
    GatherColumn part = column;
    part.target = column.TargetOf(first);
    // Groups are counted from a part's first row, so one that begins within a group ends with it.
    const int64_t offset = column.group_rows > 0 ? first % column.group_rows : 0;
    const int64_t rows =
        offset > 0 ? std::min(end - first, column.group_rows - offset) : end - first;
    (part.stack > 0 ? GatherInterleaved : MoverFor(part, plan + first, rows))(part, plan + first,
                                                                              rows);
    first += rows;
  }
}

void GatherOnHost(const GatherColumn* columns, size_t column_count, const int64_t* plan,
                  size_t rows) {
  for (size_t i = 0; i < column_count; ++i)
    GatherRowsOnHost(columns[i], plan, 0, static_cast<int64_t>(rows));
}

}  // namespace forebay
