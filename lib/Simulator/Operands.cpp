//===- Operands.cpp - The numbers of the matrix instructions --------------===//

#include "Operands.h"

#include <cmath>
#include <cstring>

using namespace insum;
using namespace insum::sim;

int sim::getBytes(MmaType type) {
  constexpr int bytes[] = {2, 2, 4, 8, 1};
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
  case MmaType::S8:
    break;
  }
  return int8_t(bits);
}

/// The ISA leaves the order and rounding of the sum open. This model sums in
/// double precision and rounds once, so hardware may differ in the last bits of
/// a sum that is not exact.
uint32_t sim::accumulate(MmaType type, uint32_t sum, double addend) {
  if (type == MmaType::S8)
    return sum + uint32_t(int32_t(addend));
  return reinterpret<uint32_t>(float(reinterpret<float>(sum) + addend));
}
