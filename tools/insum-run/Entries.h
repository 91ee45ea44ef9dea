//===- Entries.h - A sparse result in host memory -------------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_ENTRIES_H
#define INSUM_TOOLS_INSUM_RUN_ENTRIES_H

#include "Dense.h"

namespace insum::run {

struct Entries {
  /// Takes over `sparse`.
  explicit Entries(InsumSparse *sparse)
      : Entries(std::shared_ptr<InsumSparse>(sparse, insumSparseDestroy)) {}
  explicit Entries(std::shared_ptr<InsumSparse> sparse);

  Shape getCoordinates(int64_t entry) const;
  /// Whether an entry comes before these coordinates, in row-major order.
  bool precedes(int64_t entry, const Shape &coordinates) const;
  /// Such as "1,2".
  std::string formatCoordinates(int64_t entry) const;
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
