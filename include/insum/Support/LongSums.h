//===- LongSums.h - How many terms a sum in f32 may take ------------------===//
//
// Each addition rounds the whole sum so far, so the error of a sum in f32 grows
// with its length, and after 2^24 equal terms it stops moving. A longer sum
// than these limits allow is split into pieces, or else kept in f64.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_SUPPORT_LONGSUMS_H
#define INSUM_SUPPORT_LONGSUMS_H

namespace insum {

/// The most additions to one accumulator, where their number is known.
constexpr double kMostAdditions = 1 << 16;

/// The most terms that could meet in one cell, where only the data could tell
/// how many do and asking it would slow the usual case, in which few do.
constexpr double kMostCollisions = 1 << 20;

} // namespace insum

#endif // INSUM_SUPPORT_LONGSUMS_H
