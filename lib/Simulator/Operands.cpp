//===- Operands.cpp - The numbers of the matrix instructions --------------===//

#include "Operands.h"
#include "insum/Support/Array.h"

#include <cmath>
#include <cstring>

using namespace insum;
using namespace insum::sim;

int sim::getBytes(MmaType type) {
  constexpr int bytes[] = {2, 2, 4, 8, 1, 1, 1};
  return bytes[int(type)];
}

template <typename To, typename From>
static To reinterpret(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

static double decodeHalf(uint32_t bits) {
  int exponent = int(bits >> 10) & 31, fraction = int(bits) & 1023;
  double magnitude =
      std::ldexp(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
  if (exponent == 31)
    magnitude = fraction ? NAN : INFINITY;
  return bits >> 15 ? -magnitude : magnitude;
}

double sim::decode(MmaType type, const void *element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, getBytes(type));
  switch (type) {
  case MmaType::F16:
    return decodeHalf(bits);
  case MmaType::BF16:
    return reinterpret<float>(uint32_t(bits << 16));
  case MmaType::TF32:
    return reinterpret<float>(uint32_t(bits >> 13 << 13));
  case MmaType::F64:
    return reinterpret<double>(bits);
  case MmaType::E4M3:
    return loadFloat(element, DType::F8E4M3);
  case MmaType::E5M2:
    return decodeHalf(bits << 8);
  case MmaType::S8:
    break;
  }
  return int8_t(bits);
}

/// The ISA leaves the order and rounding of the sum open. This model sums in
/// double precision and rounds once, so hardware may differ in the last bits of
/// a sum that is not exact. Hopper keeps only some 14 bits of a sum of fp8, so
/// the model cuts it to that.
uint32_t sim::accumulate(MmaType type, uint32_t sum, double addend) {
  if (type == MmaType::S8)
    return sum + uint32_t(int32_t(addend));
  auto total = reinterpret<uint32_t>(float(reinterpret<float>(sum) + addend));
  return type == MmaType::E4M3 || type == MmaType::E5M2 ? total >> 10 << 10
                                                        : total;
}

/// Lane 4r + h has two bits for each of the values 8h to 8h + 7, first of row r
/// and then of row r + 8. They give a position among four columns.
void sim::findColumns(const uint32_t *metadata, Origin origin,
                      Columns &columns) {
  for (int row = 0; row < 16; ++row) {
    for (int value = 0; value < 16; ++value) {
      uint32_t word = metadata[row % 8 * 4 + value / 8];
      columns[row][value] =
          value / 2 * 4 + int(word >> (row / 8 * 16 + value % 8 * 2) & 3);
      if (value % 2 && columns[row][value] <= columns[row][value - 1])
        fault(origin, "the two positions in a 2:4 matrix's metadata do not "
                      "increase");
    }
  }
}
