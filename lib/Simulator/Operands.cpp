//===- Operands.cpp - The numbers of the matrix instructions --------------===//

#include "Operands.h"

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

/// A float of these field widths. Without `infinities`, the largest exponent
/// is an ordinary one, apart from one NaN.
static double decodeSmall(uint32_t bits, int exponentBits, int fractionBits,
                          bool infinities) {
  int top = (1 << exponentBits) - 1, one = 1 << fractionBits;
  int exponent = int(bits >> fractionBits) & top,
      fraction = int(bits) & (one - 1);
  double magnitude = std::ldexp(exponent ? one + fraction : 2 * fraction,
                                exponent - top / 2 - fractionBits);
  if (exponent == top && (infinities || fraction == one - 1))
    magnitude = fraction ? NAN : INFINITY;
  return bits >> (exponentBits + fractionBits) ? -magnitude : magnitude;
}

double sim::decode(MmaType type, const void *element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, getBytes(type));
  switch (type) {
  case MmaType::F16:
    return decodeSmall(bits, 5, 10, true);
  case MmaType::BF16:
    return reinterpret<float>(uint32_t(bits << 16));
  case MmaType::TF32:
    return reinterpret<float>(uint32_t(bits >> 13 << 13));
  case MmaType::F64:
    return reinterpret<double>(bits);
  case MmaType::S8:
    return int8_t(bits);
  case MmaType::E4M3:
    return decodeSmall(bits, 4, 3, false);
  case MmaType::E5M2:
    break;
  }
  return decodeSmall(bits, 5, 2, true);
}

/// The ISA leaves the order and rounding of the sum open. This model sums in
/// double precision and rounds once, so hardware may differ in the last bits of
/// a sum that is not exact.
uint32_t sim::accumulate(MmaType type, uint32_t sum, double addend) {
  if (type == MmaType::S8)
    return sum + uint32_t(int32_t(addend));
  return reinterpret<uint32_t>(float(reinterpret<float>(sum) + addend));
}
