//===- Kernels.h - PTX that the driver has loaded -------------------------===//

#ifndef INSUM_RUNTIME_KERNELS_H
#define INSUM_RUNTIME_KERNELS_H

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

namespace insum::cuda {

struct Kernel;
struct Library;

/// Kernels that are loaded on first use, and unloaded some time after this
/// ends. No GPU and no graph may still need them then.
class Kernels {
public:
  Kernels();
  ~Kernels();
  /// Those of code that is part of the program, which never end.
  static Kernels &getPermanent();

  /// Compiles it for the current GPU. Throws with the compiler's log.
  Kernel *find(const char *ptx, const char *name);

private:
  std::mutex mutex;
  /// By the text that each holds.
  std::map<std::string_view, std::unique_ptr<Library>> libraries;
};

/// With `early`, the kernel may start as soon as the last one allows.
void launch(Kernel *kernel, int64_t blocks, int64_t threads, int sharedBytes,
            void *stream, void **arguments, bool early = false);

} // namespace insum::cuda

#endif // INSUM_RUNTIME_KERNELS_H
