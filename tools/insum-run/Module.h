//===- Module.h - Running a function of an MLIR file ----------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_MODULE_H
#define INSUM_TOOLS_INSUM_RUN_MODULE_H

#include "Arguments.h"

namespace insum::run {

/// Whether the first word names IR, and is no statement.
bool isModule(const std::string &word);
void runModule(Arguments arguments);

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_MODULE_H
