//===- Protocols.h - The C layouts in which libraries lend arrays ---------===//
//
// These are stable ABIs, declared here so that the build needs the headers of
// neither NumPy nor PyTorch.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_PYTHON_PROTOCOLS_H
#define INSUM_PYTHON_PROTOCOLS_H

#include <nanobind/ndarray.h>

namespace insum::python {

/// What the capsule of NumPy's `__array_struct__` points to.
struct ArrayInterface {
  int two;
  int rank;
  char kind;
  int itemSize;
  int flags;
  const intptr_t *shape;
  const intptr_t *byteStrides;
  void *data;

  static constexpr int kNativeOrder = 0x200, kWritable = 0x400;
};

namespace dlpack {

using Tensor = nanobind::dlpack::dltensor;
using Type = nanobind::dlpack::dtype;

constexpr uint32_t kMajorVersion = 1;
enum Device : int32_t { kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13 };
enum Code : uint8_t {
  kInt,
  kUInt,
  kFloat,
  kBFloat = 4,
  kComplex,
  kBool,
  kE4M3 = 10,
  kE5M2 = 12
};

/// In the order of InsumDType.
constexpr Type kTypes[] = {
    {kFloat, 16, 1}, {kBFloat, 16, 1},  {kFloat, 32, 1},    {kFloat, 64, 1},
    {kInt, 32, 1},   {kInt, 64, 1},     {kInt, 8, 1},       {kE4M3, 8, 1},
    {kE5M2, 8, 1},   {kComplex, 64, 1}, {kComplex, 128, 1}, {kBool, 8, 1}};

/// What a "dltensor_versioned" capsule points to. The older "dltensor" capsule
/// points to a structure that starts with its Tensor.
struct ManagedTensor {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(ManagedTensor *);
  uint64_t flags;
  Tensor tensor;

  static constexpr uint64_t kReadOnly = 1, kCopied = 2;
};

/// The table behind `__dlpack_c_exchange_api__`. Its functions return 0 on
/// success and never order one stream after another.
struct Exchange {
  uint32_t major, minor;
  const Exchange *older;
  /// The only one that works without the GIL.
  int (*allocate)(Tensor *prototype, ManagedTensor **result, void *context,
                  void (*onError)(void *context, const char *kind,
                                  const char *message));
  int (*exportManaged)(void *object, ManagedTensor **result);
  int (*importManaged)(ManagedTensor *tensor, void **object);
  /// May be null. The result borrows from the object.
  int (*view)(void *object, Tensor *result);
  int (*getStream)(Device kind, int32_t device, void **stream);
};

} // namespace dlpack
} // namespace insum::python

#endif // INSUM_PYTHON_PROTOCOLS_H
