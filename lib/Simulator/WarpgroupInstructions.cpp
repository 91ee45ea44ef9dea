//===- WarpgroupInstructions.cpp - wgmma and its groups -------------------===//
//
// Each warp of a warpgroup computes its own 16 rows, at once. Its first lane is
// taken to read the operands then and again when their group is waited for, so
// a write at any time between the two is a race.
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "Operands.h"

using namespace insum;
using namespace insum::sim;

namespace {
struct WgmmaOperands {
  MmaType type;
  uint32_t n, flags;
  const uint32_t *held;
  uint64_t descriptors[2];
  uint32_t *sums;
};
} // namespace

constexpr int depthBytes = 32, chunkBytes = 16;

/// Reads rows [first, first + count) of A, or those columns of B.
static void readMatrix(Block &block, Warp &warp, MmaType type,
                       uint64_t descriptor, bool transposed, int first,
                       int count, int depth, double (*matrix)[depthBytes]) {
  Origin origin = warp.lanes[0].origin();
  auto getField = [&](int shift) {
    return (descriptor >> shift & 0x3fff) << 4;
  };
  uint64_t start = getField(0), leading = getField(16), stride = getField(32);
  if (descriptor >> 62 == 0 || (descriptor >> 49 & 7) != 0)
    fault(origin, "wgmma is modelled only with a swizzle and no base offset");
  uint32_t rowBytes = 256 >> (descriptor >> 62);

  int bytes = getBytes(type), packed = chunkBytes / bytes;
  for (int free = 0; free < count; free += transposed ? packed : 1) {
    for (int k = 0; k < depth; k += transposed ? 1 : packed) {
      uint64_t row = transposed ? k : first + free;
      uint64_t along = uint64_t(transposed ? first + free : k) * bytes;
      Address address =
          swizzle(start + row / 8 * stride + row % 8 * rowBytes +
                      along / rowBytes * leading + along % rowBytes,
                  rowBytes);
      const char *chunk = block.shared.readAsync(origin, address);
      warp.pendingReads.push_back({address, origin.site, warp.committedGroups});
      for (int element = 0; element < packed; ++element, chunk += bytes)
        (transposed ? matrix[free + element][k] : matrix[free][k + element]) =
            decode(type, chunk);
    }
  }
}

/// A lane has a pair of 16-bit elements in each 8x8 quarter of its warp's A.
/// The quarters go down and then across.
static void readRegisters(Warp &warp, MmaType type,
                          double (*matrix)[depthBytes]) {
  for (int lane = 0; lane < warpSize; ++lane) {
    const uint32_t *held = warp.lanes[lane].operands<WgmmaOperands>()->held;
    for (int element = 0; element < 8; ++element) {
      int quarter = element / 2;
      auto bits = uint16_t(held[quarter] >> element % 2 * 16);
      matrix[quarter % 2 * 8 + lane / 4][quarter / 2 * 8 + lane % 4 * 2 +
                                         element % 2] = decode(type, &bits);
    }
  }
}

static void completeWgmma(Block &block, Warp &warp, LaneMask) {
  ++block.counters.mmas;
  const auto &first = *warp.lanes[0].operands<WgmmaOperands>();
  if (warp.index / 4 >= block.launch.threads / 128)
    fault(warp.lanes[0].origin(), "wgmma is executed by a part of a warpgroup");
  double a[16][depthBytes], b[256][depthBytes];
  int depth = depthBytes / getBytes(first.type);
  bool sparse = first.flags & WgmmaSparse;
  if (first.flags & WgmmaHoldsA)
    readRegisters(warp, first.type, a);
  else
    readMatrix(block, warp, first.type, first.descriptors[0],
               first.flags & WgmmaTransposesA, warp.index % 4 * 16, 16, depth,
               a);
  readMatrix(block, warp, first.type, first.descriptors[1],
             first.flags & WgmmaTransposesB, 0, int(first.n), depth << sparse,
             b);
  Columns columns;
  if (sparse) {
    uint32_t metadata[warpSize];
    int other = first.flags & WgmmaSelectsLastLanes ? 2 : 0;
    for (int lane = 0; lane < warpSize; ++lane)
      metadata[lane ^ other] =
          warp.lanes[lane].operands<WgmmaOperands>()->held[0];
    findColumns(metadata, warp.lanes[0].origin(), columns);
  }
  for (int lane = 0; lane < warpSize; ++lane) {
    const auto &operands = *warp.lanes[lane].operands<WgmmaOperands>();
    if (operands.descriptors[0] != first.descriptors[0] ||
        operands.descriptors[1] != first.descriptors[1])
      fault(warp.lanes[lane].origin(),
            "the lanes of a wgmma have different descriptors");
    // Each eight columns take four registers, as in mma.sync.
    for (uint32_t i = 0; i < first.n / 2; ++i) {
      uint32_t m = i / 2 % 2 * 8 + lane / 4;
      const double *column = b[i / 4 * 8 + lane % 4 * 2 + i % 2];
      double sum = -0.0;
      for (int k = 0; k < depth; ++k)
        sum += a[m][k] * column[sparse ? columns[m][k] : k];
      operands.sums[i] =
          accumulate(first.type,
                     first.flags & WgmmaOverwrites ? 0 : operands.sums[i], sum);
    }
  }
}

void sim::insumSimWgmma(MmaType type, uint32_t n, uint32_t flags, uint64_t a,
                        uint64_t b, uint32_t *sums, Site site) {
  static constexpr Collective wgmma{"wgmma", true, completeWgmma};
  Block::execute([&](Block &block) {
    WgmmaOperands operands{type, n, flags, sums + n / 2, {a, b}, sums};
    block.waitAtCollective({&wgmma, 0, allLanes, &operands}, site);
  });
}

static void completeCommit(Block &, Warp &warp, LaneMask) {
  ++warp.committedGroups;
}

void sim::insumSimWgmmaCommit(Site site) {
  static constexpr Collective commit{"wgmma.commit_group", true,
                                     completeCommit};
  Block::execute([&](Block &block) {
    block.waitAtCollective({&commit, 0, allLanes, nullptr}, site);
  });
}

static void completeWait(Block &block, Warp &warp, LaneMask) {
  const Lane &lane = warp.lanes[0];
  auto read = warp.pendingReads.begin();
  for (; read != warp.pendingReads.end() &&
         read->group + lane.arrival.qualifiers < warp.committedGroups;
       ++read)
    block.shared.readAsync({lane.thread, read->site}, read->address);
  warp.pendingReads.erase(warp.pendingReads.begin(), read);
}

void sim::insumSimWgmmaWait(uint32_t pendingGroups, Site site) {
  static constexpr Collective wait{"wgmma.wait_group", true, completeWait};
  Block::execute([&](Block &block) {
    block.waitAtCollective({&wait, pendingGroups, allLanes, nullptr}, site);
  });
}
