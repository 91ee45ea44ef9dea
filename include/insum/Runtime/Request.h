//===- Request.h - What compiled code can ask of the runtime --------------===//

#ifndef INSUM_RUNTIME_REQUEST_H
#define INSUM_RUNTIME_REQUEST_H

#include "insum/Support/Array.h"

namespace insum {

/// Each is what the op of that name computes, unless said. Object files hold
/// these numbers, so a new one goes last.
enum class Routine {
  Pattern,
  Values,
  Dim,
  Count,
  Coordinates,
  Select,
  Match,
  Repeat,
  Union,
  Positions,
  Sort,
  Label,
  Number,
  Join,
  Split,
  Assume,
  RequireLength,
  View,
  Flatten,
  Densify,
  /// The fields of a pattern and its values in the format that the text gives.
  Plan,
  /// The arrays that insum.join takes from some pairs, for one JoinWork.
  Deal,
  /// An array that may outlast the call.
  Allocate,
  /// Makes a pattern and its values a result of the call.
  Return,
  Unflatten,
  Bound,
  Keep,
  /// The fields in the format that the text gives. insum-build-host adds the
  /// status word, and as a last parameter, the list's place among the
  /// arguments.
  Incidence,
  Nonzeros,
  /// The parameters are whether the cells are wanted, and the block.
  Cover,
};

/// In place of that place, for an index tensor that is no argument.
constexpr int64_t kIntermediateTag = 254;

/// What insum.assume can say of a pattern, in the order of its attribute.
enum class Property { Canonical, Distinct, Full, Same, Short };

/// What a worker of insum.join takes, in the order of its attribute.
enum class JoinWork { Workers, Chunks, Rows };

/// A routine with the attributes of its op.
struct Request {
  Routine routine;
  Shape parameters;
  std::string text;
};

/// Generated code calls insumCompute with a list of words: the routine, then
/// its parameters, its operands and its results, each after their count. An
/// operand or a result is one of these tags and a word, or else a DType, a
/// rank, an address, lengths and strides. The runtime writes what follows the
/// tag or the rank of a result.
constexpr int64_t kNumberTag = -1, kHandleTag = -2;

} // namespace insum

#endif // INSUM_RUNTIME_REQUEST_H
