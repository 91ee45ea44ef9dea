//===- Support.h - Errors of insum-run ------------------------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_SUPPORT_H
#define INSUM_TOOLS_INSUM_RUN_SUPPORT_H

#include "insum-c/Insum.h"
#include "insum/Support/Error.h"
#include <strings.h>

namespace insum::run {

/// Throws the library's message if a call has failed.
inline void require(InsumResult result) {
  if (result != InsumSuccess)
    fail(insumGetLastError());
}

/// In any letter case.
inline bool hasEnding(const std::string &path, std::string_view ending) {
  return path.size() >= ending.size() &&
         strncasecmp(&path[path.size() - ending.size()], ending.data(),
                     ending.size()) == 0;
}

inline bool isNumPy(const std::string &path) {
  return hasEnding(path, ".npy") || hasEnding(path, ".npy.gz");
}

inline void appendText(const char *text, size_t length, void *context) {
  static_cast<std::string *>(context)->append(text, length);
}

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_SUPPORT_H
