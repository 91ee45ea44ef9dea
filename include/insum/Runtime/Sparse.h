//===- Sparse.h - Sparse tensors, with their plans and packed values ------===//

#ifndef INSUM_RUNTIME_SPARSE_H
#define INSUM_RUNTIME_SPARSE_H

#include "insum-c/Insum.h"
#include "insum/Runtime/SharedPattern.h"
#include <list>

namespace insum {

/// Views a row-major array with `leading` in place of its first `axes` axes.
Array reshape(Array array, int64_t axes, Shape leading);

/// Lays out `values`, which are on the plan's device, as the plan says. If that
/// changes nothing, they are shared. See cuda::allocate for `scratch`.
Array pack(const PlacedPlan &plan, const Array &values, const InsumQueue &queue,
           bool scratch = false);

/// `to[r] = from[r]`, converted. With a map, it is `to[r] = from[map[r]]`, or
/// if it `scatters`, `to[map[r]] = from[r]`, and -1 moves nothing.
struct RowMove {
  Array to, from;
  std::optional<Array> map;
  bool scatters = false;
  /// Whether the other rows of `to` become 0.
  bool clears = true;
  /// Whether every zero becomes -0.
  bool negatesZeros = false;
};
/// Such a move is itself an einsum, which a library that has the compiler runs
/// as a kernel. It sets this when it is loaded. In any other, a GPU's values
/// are packed on the host.
using RowMover = void (*)(const RowMove &move, const InsumQueue &queue);
void setRowMover(RowMover mover);

class Sparse {
public:
  /// Takes a snapshot of `values`, in one pass: straight into the layout of the
  /// pattern's only plan, if they can be read back from it. One that `borrows`
  /// may instead use them where they are.
  Sparse(std::shared_ptr<SharedPattern> pattern, const Array &values,
         const InsumQueue &queue, bool borrows = false);
  /// Takes over row-major values that nothing will write again. If it is
  /// `brief`, it ends with the present call, and so packs into scratch memory.
  Sparse(std::shared_ptr<SharedPattern> pattern, Array values, bool brief);

  /// The values in the layout of `plan`, on its device. That may be the plan of
  /// a part of the pattern.
  Array getPacked(const std::shared_ptr<const PlacedPlan> &plan,
                  const InsumQueue &queue) const;
  /// The values in the caller's order, on any device.
  Array getValues(const InsumQueue &queue, bool scratch = false) const;
  /// The same for one call's kernels on `place`, which is the tensor's device
  /// unless that is the host.
  Array lendValues(int place, const InsumQueue &queue) const;
  int64_t getPackedBytes() const;
  /// Finds out whether a GPU's values are `uniform`, which takes one wait. It
  /// gives up on a pattern once they were not.
  void compareValues(const InsumQueue &queue) const;
  /// The same tensor with real values converted to a float type. It is made
  /// once and kept, unless a graph captures that. It needs a RowMover.
  std::shared_ptr<const Sparse> convert(DType type,
                                        const InsumQueue &queue) const;

  const std::shared_ptr<SharedPattern> pattern;
  /// The modes, then the dense axes.
  Shape shape;
  DType dtype;
  int device;
  /// Whether all its values are known to be the same.
  mutable std::atomic<bool> uniform = false;
  /// The caller's memory, if its values are that.
  std::optional<Array> borrowed;
  /// Whether what calls add to it must not come from their allocator.
  mutable std::atomic<bool> hasOwnMemory = false;

private:
  using Readiness = cuda::Readiness;
  struct Packed {
    bool isFor(const std::shared_ptr<const PlacedPlan> &other) const {
      return !plan.owner_before(other) && !other.owner_before(plan);
    }

    std::weak_ptr<const PlacedPlan> plan;
    Array values;
    /// Set if they were packed on a GPU after the snapshot.
    std::shared_ptr<Readiness> readiness;
  };
  struct Conversion {
    std::shared_ptr<const Sparse> tensor;
    std::shared_ptr<Readiness> readiness;
  };

  std::optional<Array> findPacked(const std::shared_ptr<const PlacedPlan> &plan,
                                  void *stream) const;

  InsumQueue getLasting(const InsumQueue &queue) const;
  void noteSnapshot(const InsumQueue &queue);

  /// An event after the snapshot, if the pattern was new then.
  std::shared_ptr<void> taken;
  /// Absent if the snapshot is the first of `packed`, for `snapshotPlan`.
  std::optional<Array> values;
  std::shared_ptr<const PlacedPlan> snapshotPlan;
  mutable std::list<Packed> packed;
  /// There are four float types.
  mutable RecentlyUsed<DType, Conversion> conversions{4};
  /// The values of a host tensor that a GPU has used in the caller's order.
  mutable std::optional<Constant> lent;
  bool brief = false;
};

} // namespace insum

#endif // INSUM_RUNTIME_SPARSE_H
