//===- CodeCache.h - Compiled code, kept in memory and on disk ------------===//

#ifndef INSUM_LIB_DRIVER_CODECACHE_H
#define INSUM_LIB_DRIVER_CODECACHE_H

#include "Code.h"
#include <functional>
#include <optional>

namespace insum {

/// The code that this build of the compiler makes from `identity`. Calls
/// `compile` for its object file only if no cache has it. Whatever is wrong
/// with the disk counts as that.
std::shared_ptr<const Code>
getCode(const std::string &identity,
        const std::function<std::string()> &compile);

/// The disk's half of that cache, which can hold any bytes.
std::optional<std::string> findOnDisk(const std::string &identity);
void keepOnDisk(const std::string &identity, const std::string &contents);

} // namespace insum

#endif // INSUM_LIB_DRIVER_CODECACHE_H
