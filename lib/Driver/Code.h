//===- Code.h - An object file, linked into this process ------------------===//

#ifndef INSUM_LIB_DRIVER_CODE_H
#define INSUM_LIB_DRIVER_CODE_H

#include "insum/Runtime/Frame.h"

namespace insum {

class Code {
public:
  explicit Code(const std::string &object);
  ~Code();
  /// A public function, which may be called while this lives.
  HostFunction find(const std::string &function) const;

  /// The cuda::Kernels that its PTX is loaded into.
  const std::shared_ptr<void> kernels =
      cuda::track(std::make_shared<cuda::Kernels>());

private:
  struct State;
  std::unique_ptr<State> state;
};

/// While it lives, the code's kernels can be launched, and they stay for as
/// long as the work that the frame enqueues needs them.
class UsingCode : UsingKernels {
public:
  UsingCode(const Code &code, Frame &frame)
      : UsingKernels(*static_cast<cuda::Kernels *>(code.kernels.get())) {
    frame.use(code.kernels);
  }
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_CODE_H
