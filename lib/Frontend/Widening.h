//===- Widening.h - What a program in 16 bits holds in f32 ------*- C++ -*-===//

#ifndef INSUM_LIB_FRONTEND_WIDENING_H
#define INSUM_LIB_FRONTEND_WIDENING_H

#include "insum/Frontend/Program.h"

namespace insum {

/// A variance or a total may not fit in 16 bits, so all that later statements
/// read is held in f32, except activations. An output gets a temporary for
/// that.
void widen(const Program &program, const std::vector<OutputRequest> &requests,
           ProgramTypes &types);

} // namespace insum

#endif // INSUM_LIB_FRONTEND_WIDENING_H
