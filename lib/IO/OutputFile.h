//===- OutputFile.h - A file that appears whole or not at all -------------===//

#ifndef INSUM_LIB_IO_OUTPUTFILE_H
#define INSUM_LIB_IO_OUTPUTFILE_H

#include "insum/Support/Array.h"
#include "insum/Support/Progress.h"

struct gzFile_s;

namespace insum::files {

/// Writes to a file without a name in the folder of `path`, so that not even a
/// killed process leaves anything behind, and `commit` moves it into place. A
/// device or a pipe cannot be replaced, and is written directly.
class OutputFile {
public:
  OutputFile(const std::string &path, bool gzip);
  OutputFile(const OutputFile &) = delete;
  ~OutputFile() { close(); }

  /// Throws if `path` cannot be written, and changes nothing.
  static void check(const std::string &path);

  void write(std::string_view bytes);
  /// These write a number that reads back exactly, and then `end`.
  void writeInteger(int64_t value, char end);
  void writeElement(const Array &array, int64_t position, char end);
  /// A line for each entry: its coordinates from 1, `padding`, and its value.
  void writeEntries(const Array &coords, std::string_view padding,
                    const Array &values);
  void commit();

  Progress progress;

private:
  void open(bool gzip);
  void close();
  void send(std::string_view bytes);

  std::string path;
  /// Where symbolic links lead, or empty when writing directly.
  std::string target;
  std::string temporary;
  bool temporaryExists = false;
  int descriptor = -1;
  gzFile_s *stream = nullptr;
  std::string buffer;
};

} // namespace insum::files

#endif // INSUM_LIB_IO_OUTPUTFILE_H
