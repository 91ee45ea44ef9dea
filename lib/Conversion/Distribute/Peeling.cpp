//===- Peeling.cpp - Wide accesses to rows that are not aligned -----------===//
//
// A row's phase is how far it starts into an aligned chunk. Lanes access the
// chunks, and trade elements with a neighbour to make up for the phase:
//
//     memory      | . . . a | b c d e | f g h i | j . . . |      phase 3
//     accessed by   lane 0    lane 1    lane 2    lane 3
//     held by             a   b c d|e   f g h|i   j
//                           lane 0    lane 1    lane 2
//
// A scatter peels off the row's head and tail, and writes them an element at a
// time. A gather does so only at the two ends of its buffer, and elsewhere
// drops what it has read of the neighbouring rows.
//
//===----------------------------------------------------------------------===//

#include "Distributor.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

using Predicate = arith::CmpIPredicate;

/// With fewer lanes to a row, or fewer accesses saved, shuffles do not pay.
static constexpr int64_t kLeastLanes = 8, kLeastPieces = 4;

/// `count` of the values from `amount`, which is below `bound`, a power of two.
static Values takeFrom(Emit &b, Values values, Value amount, int64_t bound,
                       int64_t count) {
  for (int64_t bit = bound / 2; bit > 0; bit /= 2) {
    Value moves = b.equal(b.rem(b.div(amount, bit), 2), 1);
    for (size_t place = 0; place + bit < values.size(); ++place)
      values[place] = b.select(moves, values[place + bit], values[place]);
  }
  values.truncate(count);
  return values;
}

static Value isWithin(Emit &b, Value first, int64_t count, Value length) {
  return b.both(b.compare(Predicate::sge, first, b.index(0)),
                b.compare(Predicate::sle, b.add(first, count), length));
}

static Value butNot(Emit &b, Value condition, Value other) {
  return b.both(condition,
                b.compare(Predicate::eq, other, b.zero(b.getI1Type())));
}

/// One row of a tile, along the vector axis.
struct Distributor::Row {
  Site at(Value offset) const {
    Site site = start;
    site.offsets[axis] = offset;
    return site;
  }

  int64_t axis;
  /// Of its first register, and its first element.
  Coordinates place;
  Site start;
  Value exists;
  /// Its elements that exist, and its phase.
  Value length, phase;
  /// The elements of the buffer that come before it.
  Value position;
  /// Where each of this lane's chunks starts in it. There may be one more of
  /// them than of registers.
  Values offsets;
};

bool Distributor::shouldPeel(const Tile &tile, const Addressing &narrow,
                             int64_t chunk) const {
  int64_t axis = layout.getVector();
  return peels && tile.layout == layout && tile.getWidth() > 1 &&
         layout.getLanes()[axis] >= kLeastLanes && narrow.isPlainRow(axis) &&
         chunk * getBytes(narrow.getBuffer().getType()) >=
             kLeastPieces * narrow.getAlignedBytes(axis);
}

SmallVector<Distributor::Row, 0> Distributor::findRows(const Tile &tile,
                                                       Addressing &narrow,
                                                       ValueRange indices,
                                                       int64_t chunk) {
  int64_t axis = layout.getVector(), size = tile.shape[axis];
  Value buffer = narrow.getBuffer();
  auto parts = memref::ExtractStridedMetadataOp::create(b, buffer);
  // Its folder would make these constants unseen by the lowering to LLVM.
  Values strides = getValueOrCreateConstantIndexOp(
      b, b.getLoc(), parts.getConstifiedMixedStrides());
  Value base =
      b.add(b.div(memref::ExtractAlignedPointerAsIndexOp::create(b, buffer),
                  getBytes(buffer.getType())),
            getValueOrCreateConstantIndexOp(b, b.getLoc(),
                                            parts.getConstifiedMixedOffset()));
  int64_t extent = narrow.getStaticLength(axis);
  bool fits = ShapedType::isStatic(extent) && extent + chunk - 1 <= size;

  SmallVector<Row, 0> rows;
  for (const Coordinates &place : tile.getPlaces()) {
    if (place[axis] > 0)
      continue;
    Row &row = rows.emplace_back(Row{axis, place});
    for (auto [along, coordinate] : llvm::enumerate(place))
      row.start.offsets.push_back(getOffset(tile, along, coordinate));
    row.start.offsets[axis] = b.index(0);
    for (Value index : indices)
      row.start.indices.push_back(getTile(index).at(place));
    row.exists = narrow.getGuard(row.start);
    row.length = narrow.countElements(axis, size);
    row.position = b.index(0);
    for (auto [coordinate, stride] :
         llvm::zip_equal(narrow.getPlace(row.start), strides))
      row.position = b.add(row.position,
                           b.createOrFold<arith::MulIOp>(coordinate, stride));
    row.phase = b.rem(b.add(base, row.position), chunk);
    for (int64_t round = 0; round < tile.getGrid()[axis] + !fits; ++round)
      row.offsets.push_back(
          arith::SubIOp::create(b, getOffset(tile, axis, round), row.phase));
  }
  return rows;
}

/// The next lane's `own`, or with a `step` of -1, the last one's. A row that
/// goes round its lanes continues in `further`.
Value Distributor::takeFromNeighbour(Value own, Value further, int64_t step) {
  int64_t axis = layout.getVector(), lanes = layout.getLanes()[axis];
  Value lane = getLane(layout, axis);
  Value first = b.mul(b.div(b.rem(thread, layout.getTeamSize()), lanes), lanes);
  return shuffleInTeam(
      b.select(b.equal(lane, step > 0 ? 0 : lanes - 1), further, own),
      b.add(first, b.rem(b.add(lane, lanes + step), lanes)));
}

/// The lane's chunks of all the rows, as words. Those that would cross an end
/// of the buffer come last, so that no branch stands between the others' loads.
Values Distributor::loadChunks(GatherOp op, ArrayRef<Row> rows,
                               Addressing &narrow, int64_t chunk) {
  Addressing wide = narrow;
  wide.assumeAligned(chunk);
  wide.widen(layout.getVector(), chunk);
  Value buffer = narrow.getBuffer(), total = b.index(1);
  for (int64_t axis = 0; axis < op.getBuffer().getType().getRank(); ++axis)
    total = b.createOrFold<arith::MulIOp>(
        b.createOrFold<memref::DimOp>(buffer, axis), total);
  auto type =
      VectorType::get(chunk * getBytes(buffer.getType()) / 4, b.getI32Type());
  auto toWords = [&](Value elements) {
    return Values{vector::BitCastOp::create(b, type, elements)};
  };

  Values chunks, crossings;
  Value anyCrosses = b.zero(b.getI1Type());
  for (const Row &row : rows) {
    for (Value offset : row.offsets) {
      Value needed = b.both(row.exists, b.less(offset, row.length));
      Value inside = isWithin(b, b.add(row.position, offset), chunk, total);
      chunks.push_back(b.when(b.both(needed, inside), b.zero(type), [&] {
        return toWords(wide.load(row.at(offset)));
      })[0]);
      crossings.push_back(butNot(b, needed, inside));
      anyCrosses = b.createOrFold<arith::OrIOp>(crossings.back(), anyCrosses);
    }
  }
  auto loadEach = [&](const Row &row, Value offset) {
    auto loadOne = [&](Value within, ValueRange carried) {
      Value own = b.add(offset, within);
      return b.when(isWithin(b, own, 1, row.length), carried, [&] {
        Value element = narrow.load(row.at(own));
        Values elements;
        for (int64_t place = 0; place < chunk; ++place)
          elements.push_back(b.select(b.equal(within, place), element,
                                      b.extract(carried[0], place)));
        return Values{b.concatenate(elements)};
      });
    };
    return toWords(b.loop(b.index(0), b.index(chunk), b.index(1),
                          wide.getFill(op), loadOne)[0]);
  };
  return b.when(anyCrosses, chunks, [&] {
    Values whole;
    for (const Row &row : rows)
      for (Value offset : row.offsets)
        whole.push_back(b.when(crossings[whole.size()], chunks[whole.size()],
                               [&] { return loadEach(row, offset); })[0]);
    return whole;
  });
}

/// The words of one register, from its chunk and those that follow it.
Value Distributor::alignWords(Value own, Value further, Value phase,
                              int64_t bytes) {
  int64_t count = b.getWidth(own);
  auto getWord = [&](Value chunk, int64_t word) -> Value {
    return vector::ExtractOp::create(b, chunk, word);
  };
  bool splitsWords = bytes < 4;
  Values words;
  for (int64_t word = 0; word < count; ++word)
    words.push_back(getWord(own, word));
  for (int64_t word = 0; word < count - !splitsWords; ++word)
    words.push_back(takeFromNeighbour(words[word], getWord(further, word), 1));
  phase = b.mul(phase, bytes);
  words = takeFrom(b, words, b.div(phase, 4), count, count + splitsWords);
  for (int64_t word = 0; splitsWords && word < count; ++word)
    words[word] = LLVM::FshrOp::create(b, words[word + 1], words[word],
                                       b.toI32(b.mul(b.rem(phase, 4), 8)));
  words.truncate(count);
  return vector::FromElementsOp::create(b, own.getType(), words);
}

bool Distributor::gatherByPeeling(GatherOp op, Tile &tile) {
  Addressing narrow(b, op, scalars, /*onGpu=*/true);
  MemRefType buffer = op.getBuffer().getType();
  int64_t chunk = tile.getWidth(), bytes = getBytes(buffer);
  if (chunk * bytes > 16 || !buffer.getLayout().isIdentity() ||
      !shouldPeel(tile, narrow, chunk))
    return false;
  int64_t axis = layout.getVector(), rounds = tile.getGrid()[axis];
  SmallVector<Row, 0> rows = findRows(tile, narrow, op.getIndices(), chunk);
  Values all = loadChunks(op, rows, narrow, chunk);
  tile.registers.resize(rows.size() * rounds);
  ArrayRef<Value> rest = all;
  for (Row &row : rows) {
    ArrayRef<Value> chunks = rest.take_front(row.offsets.size());
    rest = rest.drop_front(chunks.size());
    for (int64_t round = 0; round < rounds; ++round) {
      Value words = alignWords(
          chunks[round], chunks[std::min<size_t>(round + 1, chunks.size() - 1)],
          row.phase, bytes);
      Value exist = vector::CreateMaskOp::create(
          b, VectorType::get(chunk, b.getI1Type()),
          b.createOrFold<arith::SubIOp>(row.length,
                                        getOffset(tile, axis, round)));
      Value bits = arith::ExtSIOp::create(
          b, VectorType::get(chunk, b.getIntegerType(8 * bytes)), exist);
      words = arith::AndIOp::create(
          b, words, b.createOrFold<vector::BitCastOp>(words.getType(), bits));
      row.place[axis] = round;
      tile.at(row.place) = b.createOrFold<vector::BitCastOp>(
          VectorType::get(chunk, buffer.getElementType()), words);
    }
  }
  return true;
}

bool Distributor::scatterByPeeling(ScatterOp op, Tile &tile, Value owner) {
  Addressing narrow(b, op, scalars, /*onGpu=*/true), wide = narrow;
  int64_t width = tile.getWidth();
  int64_t chunk = std::min(
      {width, 16 / getBytes(op.getBuffer().getType()), narrow.getWidest(op)});
  if (!shouldPeel(tile, narrow, chunk))
    return false;
  int64_t axis = layout.getVector(), rounds = tile.getGrid()[axis];
  wide.assumeAligned(chunk);
  wide.widen(axis, chunk);
  auto writeChunk = [&](const Row &row, Value offset, ArrayRef<Value> sums) {
    Value writes =
        b.both(b.both(owner, row.exists), b.less(offset, row.length));
    Value whole = isWithin(b, offset, chunk, row.length);
    b.when(b.both(writes, whole),
           [&] { wide.write(op, row.at(offset), b.concatenate(sums)); });
    b.when(butNot(b, writes, whole), [&] {
      for (auto [within, sum] : llvm::enumerate(sums)) {
        Value own = b.add(offset, int64_t(within));
        b.when(isWithin(b, own, 1, row.length),
               [&, sum = sum] { narrow.write(op, row.at(own), sum); });
      }
    });
  };
  for (Row &row : findRows(tile, narrow, op.getIndices(), chunk)) {
    auto getSum = [&](int64_t round, int64_t within) {
      row.place[axis] = std::clamp<int64_t>(round, 0, rounds - 1);
      return b.extract(tile.at(row.place), within);
    };
    Value amount = arith::SubIOp::create(b, b.index(chunk - 1), row.phase);
    for (int64_t round = 0; round < int64_t(row.offsets.size()); ++round) {
      Values sums;
      for (int64_t within = width - chunk + 1; within < width; ++within) {
        Value own = getSum(round, within);
        sums.push_back(takeFromNeighbour(own, getSum(round - 1, within), -1));
      }
      for (int64_t within = 0; within < width; ++within)
        sums.push_back(getSum(round, within));
      sums = takeFrom(b, sums, amount, chunk, width);
      for (int64_t first = 0; first < width; first += chunk)
        writeChunk(row, b.add(row.offsets[round], first),
                   ArrayRef(sums).slice(first, chunk));
    }
  }
  return true;
}

} // namespace mlir::insum
