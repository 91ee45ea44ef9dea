//===- Summary.h - The first lines of explain -----------------------------===//

#ifndef INSUM_LIB_DRIVER_SUMMARY_H
#define INSUM_LIB_DRIVER_SUMMARY_H

#include "Compilation.h"

namespace insum {

/// Says in plain words what a call does, how long it should take, and what
/// would make it faster. `details` are the lines that follow these.
std::string summarize(const Source &source, const Compilation &compilation,
                      std::string_view details);

} // namespace insum

#endif // INSUM_LIB_DRIVER_SUMMARY_H
