//===- Archives.h - The bytes of a packed file ----------------------------===//

#ifndef INSUM_LIB_IO_ARCHIVES_H
#define INSUM_LIB_IO_ARCHIVES_H

#include "InputFile.h"
#include <memory>
#include <vector>

namespace insum::files {

/// The contents of a file that xz or zstd has compressed.
std::unique_ptr<ByteSource> openCompressed(const std::string &path);

/// Both list only regular files. An archive that would unpack to too much is
/// refused before any of it is kept.
class Archive {
public:
  virtual ~Archive() = default;
  /// Also compressed.
  static std::unique_ptr<Archive> openTar(const std::string &path);
  /// With `isLimited`, as much may be unpacked as from any other archive.
  static std::unique_ptr<Archive> openZip(const std::string &path,
                                          bool isLimited);

  /// Takes one of `members`. Only one may be open, and this must outlive it.
  virtual std::unique_ptr<ByteSource> open(const std::string &member) = 0;

  std::vector<std::string> members;
};

} // namespace insum::files

#endif // INSUM_LIB_IO_ARCHIVES_H
