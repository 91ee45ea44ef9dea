//===- MatrixInstructions.cpp - ldmatrix and mma.sync ---------------------===//
//
// The layouts here follow the PTX ISA and must share no code with the
// compiler's, or one mistake could hide in both.
//
// Every fragment is made of 8x8 tiles. Four consecutive lanes hold a row of a
// tile, two neighbouring elements each, so lane 9 holds (2, 2) and (2, 3). When
// elements have 16 bits, the first of the two is the low half of a register.
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "Operands.h"

#include <cmath>
#include <cstring>

using namespace insum;
using namespace insum::sim;

constexpr int tileSize = 8;

static int tileRow(int lane) { return lane / 4; }
static int tileColumn(int lane, int element) { return lane % 4 * 2 + element; }

//===----------------------------------------------------------------------===//
// ldmatrix
//===----------------------------------------------------------------------===//

namespace {

struct LoadMatrixOperands {
  uint32_t count;
  bool transpose;
  uint32_t *registers;
  /// Lane 8 * m + r brings row r of matrix m.
  uint16_t row[tileSize];
};

} // namespace

static void completeLoadMatrix(Block &, Warp &warp, LaneMask) {
  for (int lane = 0; lane < warpSize; ++lane) {
    auto &operands = *warp.lanes[lane].operands<LoadMatrixOperands>();
    for (uint32_t matrix = 0; matrix < operands.count; ++matrix) {
      auto fetch = [&](int element) -> uint32_t {
        int row = tileRow(lane), column = tileColumn(lane, element);
        if (operands.transpose)
          std::swap(row, column);
        const Lane &holder = warp.lanes[matrix * tileSize + row];
        return holder.operands<LoadMatrixOperands>()->row[column];
      };
      operands.registers[matrix] = fetch(0) | fetch(1) << 16;
    }
  }
}

void sim::insumSimLoadMatrix(Address row, uint32_t count, uint32_t transpose,
                             uint32_t *registers, Site site) {
  static constexpr Collective load{"ldmatrix", true, completeLoadMatrix};
  Block::execute([&](Block &block) {
    LoadMatrixOperands operands{count, transpose != 0, registers, {}};
    // The addresses of the other lanes are ignored, and may be anything.
    if (uint32_t(block.lane().indexInWarp()) < count * tileSize) {
      constexpr uint32_t bytes = sizeof(operands.row);
      std::memcpy(operands.row, insumSimLoad(row, bytes, bytes, site), bytes);
    }
    block.waitAtCollective({&load, 0, allLanes, &operands}, site);
  });
}

//===----------------------------------------------------------------------===//
// mma.sync
//===----------------------------------------------------------------------===//

template <bool sparse>
static void completeMma(Block &block, Warp &warp, LaneMask) {
  ++block.counters.mmas;
  auto type = MmaType(warp.lanes[0].arrival.qualifiers);
  // A register holds as many neighbours as fit, and a tile's row four
  // registers.
  int bytes = getBytes(type), packed = 4 / bytes, width = 4 * packed;
  constexpr int tilesOfB = sparse ? 4 : 2, firstOfC = 4 + tilesOfB;

  // The registers of A go down its tiles and then across. B is held transposed,
  // with its tiles in the order of k.
  double a[16][32], b[8][32];
  uint32_t metadata[warpSize];
  for (int lane = 0; lane < warpSize; ++lane) {
    const char *registers = warp.lanes[lane].operands<char>();
    for (int element = 0; element < packed; ++element) {
      int row = tileRow(lane), column = lane % 4 * packed + element;
      auto read = [&](int number) {
        return decode(type,
                      registers + ptrdiff_t(4 * number + bytes * element));
      };
      for (int tile = 0; tile < 4; ++tile)
        a[tile % 2 * tileSize + row][tile / 2 * width + column] = read(tile);
      for (int tile = 0; tile < tilesOfB; ++tile)
        b[row][tile * width + column] = read(4 + tile);
    }
    if (sparse)
      metadata[lane] = warp.lanes[lane].operands<uint32_t>()[firstOfC + 4];
  }
  Columns columns;
  if (sparse)
    findColumns(metadata, warp.lanes[0].origin(), columns);

  // C and D have two registers in the upper tile, then two in the lower.
  for (int lane = 0; lane < warpSize; ++lane) {
    uint32_t *registers = warp.lanes[lane].operands<uint32_t>();
    for (int i = 0; i < 4; ++i) {
      int m = i / 2 * tileSize + tileRow(lane), n = tileColumn(lane, i % 2);
      double sum = -0.0;
      for (int k = 0; k < 2 * width; ++k)
        sum += a[m][k] * b[n][sparse ? columns[m][k] : k];
      registers[i] = accumulate(type, registers[firstOfC + i], sum);
    }
  }
}

/// A lane holds one element of A, one of B transposed, and two of C.
static void completeMmaF64(Block &block, Warp &warp, LaneMask) {
  ++block.counters.mmas;
  double held[warpSize][4];
  for (int lane = 0; lane < warpSize; ++lane)
    std::memcpy(held[lane], warp.lanes[lane].operands<char>(),
                sizeof(held[lane]));
  for (int lane = 0; lane < warpSize; ++lane) {
    double sums[] = {held[lane][2], held[lane][3]};
    for (int element = 0; element < 2; ++element)
      for (int k = 0; k < 4; ++k)
        sums[element] =
            std::fma(held[4 * tileRow(lane) + k][0],
                     held[4 * tileColumn(lane, element) + k][1], sums[element]);
    std::memcpy(warp.lanes[lane].operands<char>(), sums, sizeof(sums));
  }
}

void sim::insumSimMma(MmaType type, uint32_t *registers, Site site) {
  static constexpr Collective mma{"mma.sync", true, completeMma<false>};
  static constexpr Collective wide{"mma.sync", true, completeMmaF64};
  Block::execute([&](Block &block) {
    block.waitAtCollective({type == MmaType::F64 ? &wide : &mma, uint32_t(type),
                            allLanes, registers},
                           site);
  });
}

void sim::insumSimSparseMma(MmaType type, uint32_t *registers, Site site) {
  static constexpr Collective mma{"mma.sp", true, completeMma<true>};
  Block::execute([&](Block &block) {
    block.waitAtCollective({&mma, uint32_t(type), allLanes, registers}, site);
  });
}
