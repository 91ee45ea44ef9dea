//===- Einsum.h - A product that one host function computes ---------------===//

#ifndef INSUM_LIB_DRIVER_EINSUM_H
#define INSUM_LIB_DRIVER_EINSUM_H

#include "Code.h"
#include "Place.h"
#include "RecentlyUsed.h"
#include "Storage.h"
#include <atomic>

namespace insum {

/// What the kernels of one statement have spent between them.
struct Costs {
  /// Looks in the caches first.
  std::shared_ptr<const Code> compile(Compilation &compilation);

  std::atomic<int64_t> compileNanoseconds = 0, planNanoseconds = 0,
                       compilations = 0;
};

/// One product of real factors, with no arithmetic in its subscripts and a
/// dense output. At most one factor is sparse, with an index of its own on each
/// mode. That is what an insum.einsum holds.
class Einsum {
public:
  Einsum(Statement statement, Options options,
         std::shared_ptr<Costs> costs = std::make_shared<Costs>());

  void run(const Operands &operands, const InsumQueue &queue) const;
  /// Expects dense operands that a kernel in `place` can use as they are.
  void launch(const Operands &operands, const Place &place) const;
  std::string emit(const Operands &operands, const Machine &machine,
                   std::string_view stage) const;
  /// Lines on the format and on each kernel.
  std::string explain(const Operands &operands, const Machine &machine) const;

  /// What the code for these operands depends on, before any tuning.
  Signature getSignature(const Operands &operands, const Machine &machine,
                         std::string *reason = nullptr) const;

  const Statement statement;
  const Options options;
  const std::shared_ptr<Costs> costs;

private:
  /// What one signature compiles to.
  struct Kernel {
    /// That of its plan, which is the same for `uniform` values.
    Format format;
    bool uniform;
    Entry entry, getWorkspace;
  };
  /// What all calls with the same shapes, strides and pattern share.
  struct Call {
    std::shared_ptr<const Kernel> kernel;
    IndexTensors indexTensors;
    /// Null unless a real GPU may write it.
    uint64_t *status = nullptr;
  };

  std::shared_ptr<const Kernel> compile(const Signature &signature,
                                        const Operands &operands,
                                        const Place &place) const;
  std::shared_ptr<const Call> prepare(const Operands &operands,
                                      const Place &place) const;

  mutable RecentlyUsed<std::pair<std::string, Shape>, Kernel> kernels{256};
  mutable RecentlyUsed<Shape, Call> calls{16};
};

/// The C API's insumRunProgram.
void runProgram(const std::string &ir, const Options &options,
                const std::vector<Array> &arrays);

} // namespace insum

#endif // INSUM_LIB_DRIVER_EINSUM_H
