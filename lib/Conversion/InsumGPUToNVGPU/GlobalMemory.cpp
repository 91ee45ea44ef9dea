//===- GlobalMemory.cpp - A thread's part of gathers and scatters ---------===//

#include "Dialect/InsumGPU/Utils/Shuffle.h"
#include "Distributor.h"
#include <map>

namespace mlir::insum {

/// Visits the pieces of the registers in groups that share a guard: a row is
/// tested once, and then loaded wide.
void Distributor::forEachPiece(Addressing &addressing, const Distribution &tile,
                               ValueRange indices,
                               function_ref<void(ArrayRef<Piece>)> visit) {
  Values starts;
  for (int64_t axis : llvm::seq<int64_t>(tile.getShape().size()))
    starts.push_back(getOffset(tile, axis));
  std::map<Coordinates, SmallVector<Piece, 0>> groups;
  int64_t number = 0;
  for (const Coordinates &at : tile.getRegisters()) {
    for (int64_t first = 0; first < tile.getWidth();
         first += addressing.getWidth()) {
      Piece piece{number++, at, {}};
      if (first > 0)
        piece.coordinates[tile.getLayout().getVector()] += first;
      Coordinates key;
      for (auto [axis, coordinate] : llvm::enumerate(piece.coordinates)) {
        piece.site.offsets.push_back(b.add(starts[axis], coordinate));
        if (addressing.isGuardedAlong(axis))
          key.push_back(coordinate);
      }
      for (Value index : indices)
        piece.site.indices.push_back(b.extract(getTile(index).at(at), first));
      groups[key].push_back(std::move(piece));
    }
  }
  for (auto &[key, pieces] : groups)
    visit(pieces);
}

static bool haveLayout(ValueRange tiles, LinearLayoutAttr layout) {
  return llvm::all_of(tiles,
                      [&](Value tile) { return getLayout(tile) == layout; });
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
                             const Distribution &tile) {
  int64_t count = tile.getWidth() / addressing.getWidth();
  Values loaded(tile.getNumRegisters() * count);
  SmallVector<Site, 0> sites(loaded.size());
  bool guarded = false;
  forEachPiece(addressing, tile, op.getIndices(), [&](ArrayRef<Piece> pieces) {
    Values fills(pieces.size(), addressing.getFill(op));
    Value guard = addressing.getGuard(pieces[0].site);
    guarded |= bool(guard);
    Values values = b.when(guard, fills, [&] {
      Values read;
      for (const Piece &piece : pieces)
        read.push_back(addressing.read(piece.site));
      return read;
    });
    for (auto [piece, value] : llvm::zip_equal(pieces, values)) {
      loaded[piece.number] = value;
      sites[piece.number] = piece.site;
    }
  });
  if (op.getBound())
    loaded = addressing.check(op, sites, loaded);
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
  const Distribution &own = *tile.distribution;
  for (auto [axis, size] : llvm::enumerate(own.getShape())) {
    // A guarded axis may be that of a table's runs, which start anywhere.
    if (size == 1 || int64_t(own.getStarts(axis).size()) < size ||
        int64_t(axis) == own.getLayout().getVector() ||
        !llvm::isPowerOf2_64(size) || !addressing.isContiguous(axis) ||
        addressing.isGuardedAlong(axis))
      continue;
    int64_t width = std::min(size, addressing.getAlignedBytes(axis) /
                                       getBytes(op.getType()));
    if (width == 1)
      return false;
    Distribution across(own.getShape(),
                        LinearLayoutAttr::get(b.getContext(), axis, width,
                                              own.getLayout().getThreads()));
    addressing.widen(axis, width);
    Tile wide{&across, readTile(op, addressing, across)};
    for (const Coordinates &at : own.getRegisters())
      tile.registers.push_back(b.extract(wide.at(at), at[axis] % width));
    return true;
  }
  return false;
}

/// The same tile with its vector along an axis that is contiguous in memory, if
/// its own is not. A CPU moves that one, and transposes it in registers.
static std::optional<Distribution> findTransposed(const Addressing &addressing,
                                                  const Distribution &tile,
                                                  ValueRange indices) {
  LinearLayoutAttr layout = tile.getLayout();
  int64_t width = tile.getWidth();
  if (width == 1 || !llvm::isPowerOf2_64(width) ||
      addressing.isContiguous(layout.getVector()) ||
      llvm::any_of(indices, [](Value index) {
        return Distribution(index).getWidth() > 1;
      }))
    return std::nullopt;
  for (auto [axis, size] : llvm::enumerate(tile.getShape()))
    if (size % width == 0 && addressing.isContiguous(axis))
      return Distribution(tile.getShape(),
                          LinearLayoutAttr::get(layout.getContext(), axis,
                                                width, layout.getThreads()));
  return std::nullopt;
}

/// Each square of registers takes a perfect shuffle for each bit of its side.
static Values transpose(Emit &b, Tile from, const Distribution &to) {
  int64_t width = to.getWidth(), half = width / 2;
  int64_t old = from.distribution->getLayout().getVector(),
          fresh = to.getLayout().getVector();
  Values registers(to.getNumRegisters());
  for (const Coordinates &corner : to.getRegisters()) {
    if (corner[old] % width != 0)
      continue;
    Values rows;
    for (Coordinates at = corner; int64_t(rows.size()) < width; ++at[fresh])
      rows.push_back(from.at(at));
    for (int64_t done = 1; done < width; done *= 2) {
      Values next;
      for (int64_t row : llvm::seq(width)) {
        auto sources = llvm::map_to_vector(llvm::seq(width), [&](int64_t at) {
          return at % 2 * width + row % 2 * half + at / 2;
        });
        next.push_back(vector::ShuffleOp::create(
            b, rows[row / 2], rows[row / 2 + half], sources));
      }
      rows = next;
    }
    Coordinates at = corner;
    for (Value row : rows) {
      registers[to.find(at)] = row;
      ++at[old];
    }
  }
  return registers;
}

LogicalResult Distributor::emitGather(GatherOp op) {
  if (!haveLayout(op.getIndices(), getLayout(op)))
    return refuse(op);
  if (!op.use_empty() && llvm::all_of(op->getUsers(), [](Operation *user) {
        return isa<SharedStoreOp>(user) && cast<SharedStoreOp>(user).getAsync();
      }))
    return success();
  Tile tile = createTile(op);
  Addressing addressing(b, op, scalars, bool(thread));
  // An index tile's elements are checked, and used, one at a time.
  bool mayWiden = Addressing::canCopyAsynchronously(op), done = false;
  std::optional<Distribution> moved;
  if (mayWiden && !thread)
    moved = findTransposed(addressing, *tile.distribution, op.getIndices());
  if (moved) {
    addressing.widen(moved->getLayout().getVector(), tile.getWidth());
    tile.registers = transpose(b, {&*moved, readTile(op, addressing, *moved)},
                               *tile.distribution);
    done = true;
  } else if (mayWiden && tile.getWidth() > 1) {
    addressing.widen(getLayout(op).getVector(), tile.getWidth());
  } else if (mayWiden && thread) {
    done = gatherAcross(op, addressing, tile);
  }
  if (!done)
    tile.registers = readTile(op, addressing, *tile.distribution);
  tiles[op] = std::move(tile);
  return success();
}

/// Where neighbouring lanes along `axis` add to one cell, gives their total to
/// the first, so that it takes one atomic. Returns which lanes are the first.
Values Distributor::addUpNeighbours(ScatterOp op, Tile &tile, int64_t axis,
                                    LaneRun lanes) {
  const Distribution &own = *tile.distribution;
  Values firsts;
  int64_t team = std::min(own.getLayout().getNumThreads(), kWarpSize);
  Value lane = getOffset(own, axis);
  auto fromLane = [&](Value value, int64_t distance) {
    return shuffleInTeam(
        own, value, b.rem(b.add(thread, team + distance * lanes.stride), team));
  };
  for (const Coordinates &at : own.getRegisters()) {
    Value first = b.equal(lane, 0);
    for (Value index : op.getIndices()) {
      Value row = getTile(index).at(at);
      first = arith::OrIOp::create(
          b, first,
          b.compare(arith::CmpIPredicate::ne, row, fromLane(row, -1)));
    }
    firsts.push_back(first);
    auto addUp = [&] {
      // Whether the lanes added so far reach the last one with this cell.
      Value ended =
          fromLane(arith::ExtUIOp::create(b, b.getI32Type(), first), 1);
      ended = b.select(b.equal(lane, lanes.count - 1), b.i32(1), ended);
      Value total = tile.at(at);
      for (int64_t distance = 1; distance < lanes.count; distance *= 2) {
        Value done = b.less(b.i32(0), ended);
        total = b.select(done, total,
                         createCombination(b, b.getLoc(), op.getCombiner(),
                                           total, fromLane(total, distance)));
        ended = arith::OrIOp::create(b, ended, fromLane(ended, distance));
      }
      return Values{total};
    };
    // Mostly no neighbours share a cell, which a whole warp can tell at once.
    Value anyShares = converged
                          ? voteAny(b, b.compare(arith::CmpIPredicate::eq,
                                                 first, b.zero(b.getI1Type())))
                          : Value();
    tile.at(at) = b.when(anyShares, tile.at(at), addUp)[0];
  }
  return firsts;
}

LogicalResult Distributor::emitScatter(ScatterOp op) {
  Tile tile = getTile(op.getTile());
  if (!haveLayout(op.getIndices(), tile.distribution->getLayout()))
    return refuse(op);
  Addressing addressing(b, op, scalars, bool(thread));
  std::optional<Distribution> moved;
  if (!thread && !op.getAtomic())
    moved = findTransposed(addressing, *tile.distribution, op.getIndices());
  if (moved)
    tile = {&*moved, transpose(b, tile, *moved)};
  const Distribution &own = *tile.distribution;
  if (tile.getWidth() > 1)
    addressing.widen(op, own.getLayout().getVector(), tile.getWidth());
  Value owner = isFirstCopy(own);
  Values firsts;
  if (Coordinates axes = listAxes(op.getTile());
      op.getAtomic() && tile.getWidth() == 1 && axes.size() == 1 &&
      !op.getMap().isFunctionOfDim(axes[0]))
    if (std::optional<LaneRun> lanes = LaneRun::of(own, axes[0]);
        lanes && lanes->count > 1)
      firsts = addUpNeighbours(op, tile, axes[0], *lanes);
  int64_t width = addressing.getWidth(), count = tile.getWidth() / width;
  forEachPiece(addressing, own, op.getIndices(), [&](ArrayRef<Piece> pieces) {
    Value writes =
        b.both(owner, firsts.empty() ? Value() : firsts[pieces[0].number]);
    b.when(b.both(writes, addressing.getGuard(pieces[0].site)), [&] {
      for (const Piece &piece : pieces)
        addressing.write(op, piece.site,
                         b.extract(tile.registers[piece.number / count],
                                   piece.number % count * width, width));
    });
  });
  return success();
}

} // namespace mlir::insum
