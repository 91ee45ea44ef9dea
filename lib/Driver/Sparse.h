//===- Sparse.h - Sparse tensors, with their plans and packed values ------===//

#ifndef INSUM_LIB_DRIVER_SPARSE_H
#define INSUM_LIB_DRIVER_SPARSE_H

#include "SharedPattern.h"
#include "insum-c/Insum.h"

namespace insum {

/// Views a row-major array with `leading` in place of its first `axes` axes.
Array reshape(Array array, int64_t axes, Shape leading);

/// Lays out `values`, which are on the plan's device, as the plan says. If that
/// changes nothing, they are shared. See cuda::allocate for `scratch`.
Array pack(const PlacedPlan &plan, const Array &values, const InsumQueue &queue,
           bool scratch = false);

class Sparse {
public:
  /// Takes a snapshot of `values`, in one pass: straight into the layout of the
  /// pattern's only plan, if they can be read back from it.
  Sparse(std::shared_ptr<SharedPattern> pattern, const Array &values,
         const InsumQueue &queue);
  /// Takes over row-major values that nothing will write again. If it is
  /// `brief`, it ends with the present call, and so packs into scratch memory.
  Sparse(std::shared_ptr<SharedPattern> pattern, Array values, void *stream,
         bool brief);
  /// Some entries of a tensor that outlives this. It can only be packed.
  Sparse(const Sparse &whole, std::shared_ptr<SharedPattern> part);

  ~Sparse();

  /// The values in the layout of `plan`, on its device.
  Array getPacked(const PlacedPlan &plan, const InsumQueue &queue) const;
  /// The values in the caller's order, on any device.
  Array getValues(const InsumQueue &queue, bool scratch = false) const;
  /// The same for one call's kernels on `place`, which is the tensor's device
  /// unless that is the host.
  Array lendValues(int place, const InsumQueue &queue) const;
  int64_t getPackedBytes() const;

  const std::shared_ptr<SharedPattern> pattern;
  /// The modes, then the dense axes.
  Shape shape;
  DType dtype;
  int device;
  /// Whether all its values are known to be the same.
  bool uniform = false;

private:
  struct Packed {
    const PlacedPlan *plan;
    Array values;
    /// Where they were packed on a GPU after the snapshot, and when that ends.
    void *stream = nullptr;
    std::shared_ptr<void> done;
  };
  const Sparse *whole = nullptr;
  /// Absent if the snapshot is the first of `packed`.
  std::optional<Array> values;
  mutable std::vector<Packed> packed;
  /// The values of a host tensor that a GPU has used in the caller's order.
  mutable std::optional<Constant> lent;
  /// An allocator orders the reuse of memory with one stream, so if any other
  /// has used this tensor, its end must wait for the GPU.
  void *stream;
  bool brief = false;
  mutable std::atomic<bool> crossedStreams = false;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_SPARSE_H
