//===- Memory.cpp - A lane's gathers and scatters of whole tiles ----------===//

#include "Distributor.h"
#include <map>

namespace mlir::insum {

/// Visits the numbered pieces of the registers, in groups that share a guard: a
/// row is tested once, and then loaded wide.
void Distributor::forEachPiece(
    Addressing &addressing, const Tile &tile, ValueRange indices,
    function_ref<void(ArrayRef<std::pair<int64_t, Site>>)> visit) {
  SmallVector<Tile> indexTiles;
  for (Value index : indices)
    indexTiles.push_back(getTile(index));
  std::map<Coordinates, SmallVector<std::pair<int64_t, Site>>> groups;
  int64_t number = 0;
  for (const Coordinates &place : tile.getPlaces()) {
    for (int64_t first = 0; first < tile.getWidth();
         first += addressing.getWidth()) {
      Site site;
      Coordinates key;
      for (auto [axis, coordinate] : llvm::enumerate(place)) {
        int64_t within = int64_t(axis) == tile.layout.getVector() ? first : 0;
        site.offsets.push_back(
            b.add(getOffset(tile, axis, coordinate), within));
        if (addressing.isGuardedAlong(axis))
          key.append({coordinate, within});
      }
      for (Tile &index : indexTiles)
        site.indices.push_back(b.extract(index.at(place), first));
      groups[key].emplace_back(number++, std::move(site));
    }
  }
  for (auto &[key, pieces] : groups)
    visit(pieces);
}

/// Settles a value of fewer than 32 `bits` in a register of its own.
static Value keepInWord(Emit &b, Value value, IntegerType bits) {
  auto reinterpret = [&](Value from, Type to) -> Value {
    if (!isa<VectorType>(from.getType()) && !isa<VectorType>(to))
      return b.createOrFold<arith::BitcastOp>(to, from);
    if (isa<VectorType>(from.getType()))
      return vector::ExtractOp::create(
          b, vector::BitCastOp::create(b, VectorType::get(1, to), from), 0);
    return vector::BitCastOp::create(
        b, to,
        vector::BroadcastOp::create(b, VectorType::get(1, from.getType()),
                                    from));
  };
  Value word =
      arith::ExtUIOp::create(b, b.getI32Type(), reinterpret(value, bits));
  word = SettleOp::create(b, b.getF32Type(), reinterpret(word, b.getF32Type()));
  word = arith::TruncIOp::create(b, bits, reinterpret(word, b.getI32Type()));
  return reinterpret(word, value.getType());
}

/// LLVM would move the widening of narrow elements into the branch that guards
/// their load, where it waits for the load and doubles the registers held.
static Value keepPacked(Emit &b, Value loaded) {
  int64_t bytes = b.getWidth(loaded) * getBytes(loaded.getType());
  if (getBytes(loaded.getType()) >= 4)
    return loaded;
  if (bytes < 4)
    return keepInWord(b, loaded, b.getIntegerType(8 * bytes));
  auto type = VectorType::get(bytes / 4, b.getF32Type());
  Value words = vector::BitCastOp::create(b, type, loaded);
  Values settled;
  for (int64_t word = 0; word < bytes / 4; ++word)
    settled.push_back(SettleOp::create(
        b, b.getF32Type(), vector::ExtractOp::create(b, words, word)));
  return vector::BitCastOp::create(
      b, loaded.getType(), vector::FromElementsOp::create(b, type, settled));
}

/// The registers of a tile, from pieces as wide as `addressing` has them.
Values Distributor::readTile(GatherOp op, Addressing &addressing,
                             const Tile &tile) {
  int64_t count = tile.getWidth() / addressing.getWidth();
  Values loaded(ShapedType::getNumElements(tile.getGrid()) * count);
  bool guarded = false;
  forEachPiece(addressing, tile, op.getIndices(), [&](auto pieces) {
    Values fills(pieces.size(), addressing.getFill(op));
    Value guard = addressing.getGuard(pieces[0].second);
    guarded |= bool(guard);
    Values values = b.when(guard, fills, [&] {
      Values read;
      for (auto &[number, site] : pieces)
        read.push_back(addressing.read(op, site));
      return read;
    });
    for (auto [piece, value] : llvm::zip_equal(pieces, values))
      loaded[piece.first] = value;
  });
  for (Value &piece : loaded)
    piece = guarded && thread ? keepPacked(b, piece) : piece;
  Values registers;
  for (size_t first = 0; first < loaded.size(); first += count)
    registers.push_back(b.concatenate(ArrayRef(loaded).slice(first, count)));
  return registers;
}

/// A lane's single elements may be neighbours along an axis that has neither
/// lanes nor the vector, as a block's values are. One load then brings several.
bool Distributor::gatherAcross(GatherOp op, Addressing &addressing,
                               Tile &tile) {
  ArrayRef<int64_t> lanes = tile.layout.getLanes();
  for (auto [axis, size] : llvm::enumerate(tile.shape)) {
    // A guarded axis may be that of a table's runs, which start anywhere.
    if (size == 1 || lanes[axis] > 1 ||
        int64_t(axis) == tile.layout.getVector() ||
        !llvm::isPowerOf2_64(size) || !addressing.isContiguous(axis) ||
        addressing.isGuardedAlong(axis))
      continue;
    int64_t width = std::min(size, addressing.getAlignedBytes(axis) /
                                       getBytes(op.getType()));
    Tile wide{
        tile.shape, LayoutAttr::get(b.getContext(), lanes, axis, width), {}};
    // The vector axis decides how lanes are numbered.
    auto keepsLanes = [&](unsigned other) {
      return tile.shape[other] == 1 || lanes[other] == 1 ||
             wide.layout.getLaneStride(other) ==
                 tile.layout.getLaneStride(other);
    };
    if (width == 1 ||
        !llvm::all_of(llvm::seq<unsigned>(lanes.size()), keepsLanes))
      return false;
    addressing.widen(axis, width);
    wide.registers = readTile(op, addressing, wide);
    for (Coordinates place : tile.getPlaces()) {
      int64_t within = place[axis] % width;
      place[axis] /= width;
      tile.registers.push_back(b.extract(wide.at(place), within));
    }
    return true;
  }
  return false;
}

LogicalResult Distributor::emitGather(GatherOp op) {
  FailureOr<Tile> tile = createTile(op, op.getLayout().value_or(layout));
  if (failed(tile))
    return failure();
  if (tile->layout.getTeamSize() > layout.getTeamSize() ||
      llvm::any_of(op.getIndices(), [&](Value index) {
        return getTile(index).layout != tile->layout;
      }))
    return refuse(op);
  Addressing addressing(b, op, scalars, bool(thread));
  // An index tile's elements are checked, and used, one at a time.
  bool mayWiden =
      !op.getBound() && op.getFill() == b.getZeroAttr(op.getFill().getType());
  bool done = false;
  if (mayWiden && tile->getWidth() > 1)
    addressing.widen(tile->layout.getVector(), tile->getWidth());
  else if (mayWiden && thread)
    done = gatherAcross(op, addressing, *tile);
  if (!done)
    tile->registers = readTile(op, addressing, *tile);
  define(op, *tile);
  return success();
}

/// Where neighbouring lanes along `axis` add to one cell, gives their total to
/// the first, so that it takes one atomic. Returns which lanes are the first.
Tile Distributor::addUpNeighbours(ScatterOp op, Tile &tile, unsigned axis) {
  Tile firsts{tile.shape, layout, {}};
  int64_t team = layout.getTeamSize(), count = layout.getLanes()[axis];
  Value lane = getLane(layout, axis);
  auto fromLane = [&](Value value, int64_t distance) {
    return shuffleInTeam(
        value,
        b.rem(b.add(thread, team + distance * layout.getLaneStride(axis)),
              team));
  };
  for (const Coordinates &place : tile.getPlaces()) {
    Value first = b.equal(lane, 0);
    for (Value index : op.getIndices()) {
      Value own = getTile(index).at(place);
      first = arith::OrIOp::create(
          b, first,
          b.compare(arith::CmpIPredicate::ne, own, fromLane(own, -1)));
    }
    firsts.registers.push_back(first);
    // Whether the lanes added so far reach the last one with this cell.
    Value ended = fromLane(arith::ExtUIOp::create(b, b.getI32Type(), first), 1);
    ended = b.select(b.equal(lane, count - 1), b.i32(1), ended);
    Value &total = tile.at(place);
    for (int64_t distance = 1; distance < count; distance *= 2) {
      Value done = b.less(b.i32(0), ended);
      total = b.select(done, total,
                       createCombination(b, b.getLoc(), op.getCombiner(), total,
                                         fromLane(total, distance)));
      ended = arith::OrIOp::create(b, ended, fromLane(ended, distance));
    }
  }
  return firsts;
}

LogicalResult Distributor::emitScatter(ScatterOp op) {
  Tile tile = getTile(op.getTile());
  Addressing addressing(b, op, scalars, bool(thread));
  if (tile.getWidth() > 1)
    addressing.widen(op, layout.getVector(), tile.getWidth());
  // Of the lanes that hold copies of an element, the first writes it.
  Value owner;
  for (auto [axis, size] : llvm::enumerate(tile.shape))
    if (size == 1 && layout.getLanes()[axis] > 1)
      owner = b.both(owner, b.compare(arith::CmpIPredicate::eq,
                                      getLane(layout, axis), b.index(0)));
  std::optional<Tile> firsts;
  for (unsigned axis = 0; axis < tile.shape.size(); ++axis)
    if (op.getAtomic() && !firsts && tile.getWidth() == 1 &&
        tile.shape[axis] > 1 &&
        tile.registers.size() * layout.getLanes()[axis] ==
            size_t(tile.shape[axis]) &&
        layout.getLanes()[axis] > 1 && !op.getMap().isFunctionOfDim(axis))
      firsts = addUpNeighbours(op, tile, axis);
  int64_t width = addressing.getWidth(), count = tile.getWidth() / width;
  forEachPiece(addressing, tile, op.getIndices(), [&](auto pieces) {
    Value writes =
        b.both(owner, firsts ? firsts->registers[pieces[0].first] : Value());
    b.when(b.both(writes, addressing.getGuard(pieces[0].second)), [&] {
      for (auto &[number, site] : pieces)
        addressing.write(op, site,
                         b.extract(tile.registers[number / count],
                                   number % count * width, width));
    });
  });
  return success();
}

} // namespace mlir::insum
