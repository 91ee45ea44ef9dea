//===- Routines.h - The values that host functions compute with -----------===//

#ifndef INSUM_RUNTIME_ROUTINES_H
#define INSUM_RUNTIME_ROUTINES_H

#include "insum/Runtime/Request.h"
#include "insum/Runtime/Sparse.h"

namespace insum {

/// The plan of a product of two patterns.
struct Pairs {
  Patterns sources;
  std::shared_ptr<const Derivation> plan;
};

/// A run-time value, which has the field that suits its type. Generated code
/// knows a pattern, a sparse tensor or some pairs by the address of one of
/// these.
struct Datum {
  int64_t number = 0;
  Array array;
  std::shared_ptr<SharedPattern> pattern;
  const Sparse *sparse = nullptr;
  std::shared_ptr<const Pairs> pairs;
  /// The plan or the derivation that it is from, which stays while this does.
  std::shared_ptr<const void> origin;

  static Datum of(Array array, std::shared_ptr<const void> origin = nullptr) {
    return {0, std::move(array), nullptr, nullptr, nullptr, std::move(origin)};
  }
  static Datum of(std::shared_ptr<SharedPattern> pattern,
                  std::shared_ptr<const void> origin = nullptr) {
    return {0, {}, std::move(pattern), nullptr, nullptr, std::move(origin)};
  }
};
using Data = std::vector<Datum>;

/// The sorts of index tensors that a forward pass hands to its backward pass.
struct Sorts {
  struct Sort {
    Request request;
    /// The operand that was sorted, which is only compared.
    Array list;
    int64_t rows;
    Data fields;
  };
  std::vector<Sort> made;
  /// Whether a call adds its own. If not, it takes those that suit it.
  bool isOpen = true;
};

/// Where kernels will use the results.
struct Site {
  int device;
  bool simulated;
  const InsumQueue &queue;
  Sorts *sorts = nullptr;
};

/// Whether compiled code suits these arguments.
using Guard = std::function<bool(const Data &arguments, const Site &site)>;

/// Any routine but Allocate, Return and Keep, which need a Frame. Throws an
/// Error.
Data compute(const Request &request, const Data &operands, const Site &site);

/// Whether the first operand has a property, when only its `modes` count.
bool hasProperty(Property property, const Shape &modes, const Data &operands);

/// Whether the entries of one operand all have different positions in the
/// union.
bool areDistinctInUnion(const Shape &modes, const Data &operands,
                        size_t source);

/// Lines for explain on how some pairs are dealt, and how many they are.
std::string describePairs(const Pairs &pairs, JoinWork work);

} // namespace insum

#endif // INSUM_RUNTIME_ROUTINES_H
