//===- Derivations.h - The routines that make patterns --------------------===//
//
// Each looks for its result among the derivations that its patterns keep, so
// only the first call computes anything.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_RUNTIME_ROUTINES_DERIVATIONS_H
#define INSUM_LIB_RUNTIME_ROUTINES_DERIVATIONS_H

#include "insum/Runtime/Routines.h"

namespace insum {

/// The first number of a derivation's key.
enum DerivationKind {
  kCanonical,
  kSame,
  kCoordinates,
  kSelect,
  kMatch,
  kRepeat,
  kLabel,
  kNumber,
  kUnite,
  kInvert,
  kJoin,
  kDeal,
  kWhole,
  kCounted
};

inline Shape makeKey(DerivationKind kind, Shape rest) {
  rest.insert(rest.begin(), kind);
  return rest;
}

/// Throws unless two axes that share an index have one length.
void requireEqualLengths(const Shape &left, const Shape &right);

// Each takes the parameters and the operands of the routine of its name.
Data computeCoordinates(const Shape &parameters, const Data &operands,
                        const Site &site);
Data computeSelect(const Shape &parameters, const Data &operands,
                   const Site &site);
Data computeMatch(const Shape &parameters, const Data &operands,
                  const Site &site);
Data computeRepeat(const Data &operands);
Data computeUnion(const Shape &parameters, const Data &operands);
Data computePositions(const Shape &parameters, const Data &operands,
                      const Site &site);
Data computeSort(const Shape &parameters, const Data &operands,
                 const Site &site);
Data computeLabel(const Shape &parameters, const Data &operands);
Data computeNumber(const Shape &parameters, const Data &operands);
Data computeCover(const Shape &parameters, const Data &operands,
                  const Site &site);
Data computeSplit(const Format &format, const Data &operands);
Data computeJoin(const Shape &parameters, const Data &operands,
                 const Site &site);
Data computeDeal(JoinWork work, const Pairs &pairs, const Site &site);

} // namespace insum

#endif // INSUM_LIB_RUNTIME_ROUTINES_DERIVATIONS_H
