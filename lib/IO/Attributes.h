//===- Attributes.h - The dictionary that NetworkX writes after an edge ---===//

#ifndef INSUM_LIB_IO_ATTRIBUTES_H
#define INSUM_LIB_IO_ATTRIBUTES_H

#include "Text.h"

namespace insum::files {

/// Where a line's dictionary starts, or its length if it has none.
size_t findAttributes(std::string_view line);

/// The text of the weight in a dictionary such as {'weight': 2, 'road': 'A1'},
/// which is "1" if it has no number at all. Refuses `line` of `file` otherwise.
std::string_view findWeight(std::string_view attributes, const TextFile &file,
                            int64_t line);

} // namespace insum::files

#endif // INSUM_LIB_IO_ATTRIBUTES_H
