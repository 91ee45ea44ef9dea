//===- Entries.h - A sparse result in host memory -------------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_ENTRIES_H
#define INSUM_TOOLS_INSUM_RUN_ENTRIES_H

#include "Dense.h"

namespace insum::run {

struct Entries {
  /// Takes over `sparse`.
  explicit Entries(InsumSparse *sparse);

  /// The sum of the entries in each cell, in f64 or c128, or in their own type
  /// of integers.
  Dense toDense() const;
  /// Prints the shape, the type and the first few entries.
  void print(std::ostream &stream) const;
  void write(const std::string &path) const;

  std::shared_ptr<InsumSparse> tensor;
  InsumSparseInfo info;
  Dense values;

private:
  int64_t getCoordinate(int64_t mode, int64_t entry) const;
};

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_ENTRIES_H
