//===- Operands.h - What the matrix and bulk instructions share -----------===//

#ifndef INSUM_LIB_SIMULATOR_OPERANDS_H
#define INSUM_LIB_SIMULATOR_OPERANDS_H

#include "Block.h"

namespace insum::sim {

int getBytes(MmaType type);
/// The value that an instruction takes these bytes for.
double decode(MmaType type, const void *element);
/// Adds to a 32-bit accumulator, which is s32 for s8 and otherwise f32.
uint32_t accumulate(MmaType type, uint32_t sum, double addend);

/// The column that each of the 16 values in a row of a 2:4 matrix belongs to.
using Columns = int[16][16];
/// Reads them from the metadata of each lane. Faults unless they increase.
void findColumns(const uint32_t *metadata, Origin origin, Columns &columns);

/// Where a 16-byte chunk goes under a swizzle over rows of `rowBytes`: the low
/// bits of its number are flipped by those of the number of its 128-byte line.
inline Address swizzle(Address address, uint32_t rowBytes) {
  return address ^ ((address >> 7) % (rowBytes / 16) << 4);
}

} // namespace insum::sim

#endif // INSUM_LIB_SIMULATOR_OPERANDS_H
