//===- Leftovers.h - Ops that the pipelines do not lower ------------------===//

#ifndef INSUM_LIB_CONVERSION_COMMON_LEFTOVERS_H
#define INSUM_LIB_CONVERSION_COMMON_LEFTOVERS_H

namespace mlir::insum {

inline constexpr const char *kRaiseAdvice =
    "; --insum-raise-linalg makes einsums of linalg ops, and "
    "--insum-raise-linalg=explain says why it leaves one";
inline constexpr const char *kAffineAdvice = "; run --lower-affine first";

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_COMMON_LEFTOVERS_H
