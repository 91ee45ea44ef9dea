//===- Npy.h - NumPy's arrays, alone or in an archive ---------------------===//

#ifndef INSUM_LIB_IO_NPY_H
#define INSUM_LIB_IO_NPY_H

#include "InputFile.h"
#include "insum/Support/Array.h"

namespace insum::files {

/// Gives a row-major array. Integers and booleans that are not i32 or i64 are
/// widened to the narrower of those that holds their type.
Array readNpyArray(ByteSource &source);
/// Reads an array that is one short ASCII string.
std::string readNpyString(ByteSource &source);

} // namespace insum::files

#endif // INSUM_LIB_IO_NPY_H
