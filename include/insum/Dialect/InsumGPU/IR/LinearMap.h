//===- LinearMap.h - Functions that are linear over XOR -------------------===//
//
// Such a function is known by its image of each bit. With the images 1, 2, 5:
//
//     input    0 1 2 3 4 5 6 7
//     result   0 1 2 3 5 4 7 6
//
// That is a 2x4 tile whose second row is swizzled. The same kind of function
// takes a thread's number to a coordinate, so the two compose.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_DIALECT_INSUMGPU_IR_LINEARMAP_H
#define INSUM_DIALECT_INSUMGPU_IR_LINEARMAP_H

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include <cstdint>

namespace mlir::insum {

struct LinearMap {
  /// From the lowest bit. Further bits have the image 0.
  llvm::SmallVector<int64_t, 10> images;

  /// Takes `i` below `count`, a power of two, to `i * stride`.
  static LinearMap getStrided(int64_t count, int64_t stride = 1) {
    LinearMap map;
    for (int64_t bit = 1; bit < count; bit *= 2)
      map.images.push_back(bit * stride);
    return map;
  }

  int64_t operator()(int64_t input) const {
    int64_t result = 0;
    for (auto [bit, image] : llvm::enumerate(images))
      result ^= (input >> bit & 1) * image;
    return result;
  }

  /// This function, and then `next`.
  LinearMap then(const LinearMap &next) const {
    LinearMap map = *this;
    for (int64_t &image : map.images)
      image = next(image);
    return map;
  }

  LinearMap &operator^=(const LinearMap &other) {
    images.resize(std::max(images.size(), other.images.size()));
    for (auto [image, more] : llvm::zip(images, other.images))
      image ^= more;
    return *this;
  }

  /// The same function of only those bits of its input that `mask` has.
  LinearMap restrictTo(int64_t mask) const {
    LinearMap map = *this;
    for (auto [bit, image] : llvm::enumerate(map.images))
      image *= mask >> bit & 1;
    return map;
  }

  /// The bits that a result may have.
  int64_t getOutputBits() const {
    int64_t bits = 0;
    for (int64_t image : images)
      bits |= image;
    return bits;
  }

  /// The bits of the input that matter.
  int64_t getInputBits() const {
    int64_t bits = 0;
    for (auto [bit, image] : llvm::enumerate(images))
      bits |= int64_t(image != 0) << bit;
    return bits;
  }

  bool operator==(const LinearMap &other) const {
    LinearMap difference = *this;
    return (difference ^= other).getOutputBits() == 0;
  }
};

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUMGPU_IR_LINEARMAP_H
