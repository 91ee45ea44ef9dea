//===- InputFile.h - The bytes of a file, gzipped or not ------------------===//

#ifndef INSUM_LIB_IO_INPUTFILE_H
#define INSUM_LIB_IO_INPUTFILE_H

#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include <cstdint>
#include <optional>

struct gzFile_s;

namespace insum::files {

/// The most that one call of zlib or minizip moves, since they count in `int`.
constexpr int64_t kMaxTransfer = 1 << 24;

class ByteSource {
public:
  explicit ByteSource(std::string name) : name(std::move(name)) {}
  ByteSource(const ByteSource &) = delete;
  virtual ~ByteSource() = default;

  /// Gives fewer than `count` bytes only at the end.
  int64_t read(char *destination, int64_t count);
  /// The bytes that are left, if that is certain.
  virtual std::optional<int64_t> countRemaining() { return std::nullopt; }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    fail(name, ": ", parts...);
  }

  const std::string name;

private:
  /// Gives 0 only at the end.
  virtual int readSome(char *destination, int count) = 0;
};

class InputFile final : public ByteSource {
public:
  explicit InputFile(const std::string &path);
  ~InputFile() override;
  std::optional<int64_t> countRemaining() override;

private:
  int readSome(char *destination, int count) override;

  Progress progress;
  gzFile_s *file;
  /// On disk, and 0 for a pipe.
  int64_t size;
};

/// Text from a file, shortened and made printable, in quotes.
std::string quote(std::string_view text);

} // namespace insum::files

#endif // INSUM_LIB_IO_INPUTFILE_H
