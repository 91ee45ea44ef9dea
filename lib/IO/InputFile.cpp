//===- InputFile.cpp - The bytes of a file, gzipped or not ----------------===//

#include "InputFile.h"
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <sys/stat.h>
#include <zlib.h>

namespace insum::files {

int64_t ByteSource::read(char *destination, int64_t count) {
  int64_t done = 0;
  while (done < count) {
    int step =
        readSome(destination + done, std::min(count - done, kMaxTransfer));
    if (step == 0)
      break;
    done += step;
  }
  return done;
}

InputFile::InputFile(const std::string &path)
    : ByteSource(path), progress("reading " + path),
      file(gzopen(path.c_str(), "rbe")) {
  if (!file)
    fail("cannot read ", path, ": ", std::strerror(errno));
  gzbuffer(file, 1 << 16);
  struct stat status{};
  stat(path.c_str(), &status);
  size = S_ISREG(status.st_mode) ? status.st_size : 0;
}

InputFile::~InputFile() { gzclose(file); }

std::optional<int64_t> InputFile::countRemaining() {
  if (size == 0 || !gzdirect(file))
    return std::nullopt;
  return size - gztell(file);
}

int InputFile::readSome(char *destination, int count) {
  int done = gzread(file, destination, count);
  int status;
  gzerror(file, &status);
  if (status == Z_ERRNO)
    fail("cannot read ", name, ": ", std::strerror(errno));
  if (status == Z_MEM_ERROR)
    throw std::bad_alloc();
  if (status != Z_OK)
    refuse("the gzip data is ",
           status == Z_BUF_ERROR ? "cut short" : "damaged");
  if (size > 0)
    progress.update(double(gzoffset(file)) / size);
  return done;
}

std::string quote(std::string_view text) {
  constexpr size_t limit = 40;
  constexpr char digits[] = "0123456789abcdef";
  std::string result = "'";
  for (unsigned char c : text.substr(0, limit)) {
    if (c >= ' ' && c <= '~')
      result += c;
    else if (c == '\t')
      result += "\\t";
    else
      result += {'\\', 'x', digits[c / 16], digits[c % 16]};
  }
  return result + (text.size() > limit ? "...'" : "'");
}

} // namespace insum::files
