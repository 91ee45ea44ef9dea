//===- Kernels.cpp - PTX that the driver has loaded -----------------------===//

#include "insum/Runtime/Kernels.h"
#include "CudaDriver.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <atomic>
#include <sstream>
#include <utility>

namespace insum::cuda {

struct Kernel {
  void *handle = nullptr;
  /// The shared memory that each GPU has allowed it, which only grows.
  std::atomic<int> granted[kMostGpus] = {};
  std::mutex mutex;
};

struct Library {
  explicit Library(const char *ptx) : ptx(ptx) {}
  ~Library() {
    if (handle)
      getDriver().cuLibraryUnload(handle);
  }
  /// Throws unless `result` is success.
  void require(int result) const;

  std::string ptx;
  void *handle = nullptr;
  std::map<std::string, Kernel> kernels;
  /// The driver compiles for each GPU when it first must, so these stay.
  char log[2048] = {};
  int options[2] = {kErrorLog, kErrorLogBytes};
  void *values[2] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
  /// The next of those that wait to be unloaded.
  Library *next = nullptr;
};

void Library::require(int result) const {
  if (result == 0)
    return;
  std::string reason = describeResult(result);
  constexpr std::string_view kVersion = ".version ";
  if (size_t line = ptx.find(kVersion);
      result == kPtxTooNew && line != std::string::npos) {
    std::istringstream text(ptx.substr(line + kVersion.size(), 8));
    int major = 0, minor = 0;
    (text >> major).ignore() >> minor;
    // PTX 8.0 came with CUDA 12.0, and CUDA 12.6 brought none.
    reason = concat("PTX ", major, ".", minor, " needs a driver for CUDA ",
                    major + 4, ".", minor + (major == 8 && minor > 5),
                    ", and this one is for ", getDriverVersion() / 1000, ".",
                    getDriverVersion() % 1000 / 10);
  }
  std::string details = log;
  details.erase(details.find_last_not_of('\n') + 1);
  fail("CUDA failed to compile the PTX: ", reason, details.empty() ? "" : "\n",
       details);
}

/// Unloading may wait for the GPU, as loading may, so it is put off until then.
static std::atomic<Library *> unused;

static void unloadUnused() {
  for (Library *library = unused.exchange(nullptr); library;)
    delete std::exchange(library, library->next);
}

Kernels::Kernels() = default;

Kernels::~Kernels() {
  for (auto &[ptx, owned] : libraries) {
    Library *library = owned.release();
    library->next = unused.load();
    while (!unused.compare_exchange_weak(library->next, library))
      ;
  }
}

Kernels &Kernels::getPermanent() {
  static Kernels &kernels = *new Kernels;
  return kernels;
}

Kernel *Kernels::find(const char *ptx, const char *name) {
  const Driver &driver = getDriver();
  RelaxedCapture relaxed;
  std::lock_guard lock(mutex);
  auto found = libraries.find(ptx);
  if (found == libraries.end()) {
    unloadUnused();
    auto loaded = std::make_unique<Library>(ptx);
    void *handle;
    loaded->require(driver.cuLibraryLoadData(&handle, loaded->ptx.c_str(),
                                             loaded->options, loaded->values, 2,
                                             nullptr, nullptr, 0));
    loaded->handle = handle;
    std::string_view text = loaded->ptx;
    found = libraries.emplace(text, std::move(loaded)).first;
  }
  Library &library = *found->second;
  void *handle, *function;
  library.require(driver.cuLibraryGetKernel(&handle, library.handle, name));
  library.require(driver.cuKernelGetFunction(&function, handle));
  Kernel &kernel = library.kernels[name];
  if (!kernel.handle)
    kernel.handle = handle;
  return &kernel;
}

void launch(Kernel *kernel, int64_t blocks, int64_t threads, int sharedBytes,
            void *stream, void **arguments, bool early) {
  if (blocks > INT32_MAX)
    fail("the kernel needs ", blocks, " thread blocks, and a GPU can launch ",
         INT32_MAX);
  const Driver &driver = getDriver();
  // Past 48 KiB, a kernel must ask each GPU for its shared memory, once.
  if (sharedBytes > 48 << 10) {
    int device = chooseGpu(kHost);
    if (kernel->granted[device] < sharedBytes) {
      std::lock_guard lock(kernel->mutex);
      int bytes = std::max<int>(sharedBytes, kernel->granted[device]);
      check(driver.cuKernelSetAttribute(kMaxDynamicSharedBytes, bytes,
                                        kernel->handle, device),
            "reserve shared memory");
      kernel->granted[device] = bytes;
    }
  }
  // An older driver cannot capture such a launch in a graph.
  static const bool canOverlap = getDriverVersion() >= 12030;
  if (early && canOverlap) {
    LaunchAttribute overlap{kProgrammaticStreamSerialization, {1}};
    LaunchConfiguration configuration{{unsigned(blocks), 1, 1},
                                      {unsigned(threads), 1, 1},
                                      unsigned(sharedBytes),
                                      stream,
                                      &overlap,
                                      1};
    return check(driver.cuLaunchKernelEx(&configuration, kernel->handle,
                                         arguments, nullptr),
                 "launch the kernel");
  }
  check(driver.cuLaunchKernel(kernel->handle, blocks, 1, 1, threads, 1, 1,
                              sharedBytes, stream, arguments, nullptr),
        "launch the kernel");
}

} // namespace insum::cuda
