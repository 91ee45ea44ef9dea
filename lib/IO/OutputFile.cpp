//===- OutputFile.cpp - A file that appears whole or not at all -----------===//

#include "OutputFile.h"
#include "Arrays.h"
#include "InputFile.h"
#include <charconv>
#include <cmath>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>
#include <zlib.h>

namespace fs = std::filesystem;

namespace insum::files {

static constexpr size_t kBufferBytes = 1 << 16;

[[noreturn]] static void refuse(const std::string &path, int code = errno) {
  fail("cannot write ", path, ": ", std::strerror(code));
}

static fs::path getFolder(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// The regular file, old or new, that `path` leads to, or nothing for a device
/// or a pipe.
static std::string findTarget(const std::string &path) {
  struct stat status;
  if (stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode))
      refuse(path, EISDIR);
    // Renaming would get round a file's protection against writing.
    if (access(path.c_str(), W_OK) != 0)
      refuse(path);
    if (!S_ISREG(status.st_mode))
      return "";
  } else if (errno != ENOENT || path.empty()) {
    refuse(path);
  }
  // A link may lead to a file that does not exist yet. `stat` has ruled out a
  // cycle.
  fs::path target = path;
  while (fs::is_symlink(target))
    target = target.parent_path() / fs::read_symlink(target);
  if (access(getFolder(target).c_str(), W_OK | X_OK) != 0)
    refuse(path);
  return target;
}

void OutputFile::check(const std::string &path) { findTarget(path); }

OutputFile::OutputFile(const std::string &path, bool gzip)
    : progress("writing " + path), path(path), target(findTarget(path)) {
  try {
    open(gzip);
  } catch (...) {
    close();
    throw;
  }
}

void OutputFile::open(bool gzip) {
  constexpr int flags = O_WRONLY | O_CLOEXEC;
  if (target.empty()) {
    descriptor = ::open(path.c_str(), flags);
  } else {
    std::random_device random;
    temporary = getFolder(target) / concat(".insum-", random(), random());
    descriptor = ::open(getFolder(target).c_str(), flags | O_TMPFILE, 0666);
    // NFS, for one, has no files without a name.
    if (descriptor < 0 && errno == EOPNOTSUPP) {
      descriptor = ::open(temporary.c_str(), flags | O_CREAT | O_EXCL, 0666);
      temporaryExists = descriptor >= 0;
    }
  }
  if (descriptor < 0)
    refuse(path);

  struct stat old;
  if (!target.empty() && stat(target.c_str(), &old) == 0) {
    // Only root may give a file away, and some file systems have no modes.
    [[maybe_unused]] int owned = fchown(descriptor, old.st_uid, old.st_gid);
    fchmod(descriptor, old.st_mode & 0777);
  }
  // Closing the stream closes its descriptor, which `commit` needs afterwards.
  stream = gzdopen(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), gzip ? "wb3" : "wbT");
  if (!stream)
    refuse(path);
}

void OutputFile::close() {
  if (stream)
    gzclose(stream);
  if (descriptor >= 0)
    ::close(descriptor);
  if (temporaryExists)
    unlink(temporary.c_str());
}

void OutputFile::commit() {
  send(buffer);
  if (gzclose(std::exchange(stream, nullptr)) != Z_OK)
    refuse(path);
  if (target.empty())
    return;
  // A full disk may show only now.
  if (fsync(descriptor) != 0)
    refuse(path);
  if (!temporaryExists &&
      linkat(AT_FDCWD, concat("/proc/self/fd/", descriptor).c_str(), AT_FDCWD,
             temporary.c_str(), AT_SYMLINK_FOLLOW) != 0)
    refuse(path);
  temporaryExists = true;
  if (rename(temporary.c_str(), target.c_str()) != 0)
    refuse(path);
  temporaryExists = false;
}

void OutputFile::send(std::string_view bytes) {
  for (size_t done = 0; done < bytes.size(); done += kMaxTransfer) {
    std::string_view part = bytes.substr(done, kMaxTransfer);
    if (gzwrite(stream, part.data(), part.size()) != part.size())
      refuse(path);
  }
}

void OutputFile::write(std::string_view bytes) {
  if (buffer.size() + bytes.size() <= kBufferBytes) {
    buffer += bytes;
    return;
  }
  send(buffer);
  buffer.clear();
  send(bytes);
}

template <typename Number>
static void writeNumber(OutputFile &file, Number value, char end) {
  char text[40];
  char *last = std::to_chars(text, text + sizeof(text) - 1, value).ptr;
  *last++ = end;
  file.write({text, size_t(last - text)});
}

void OutputFile::writeInteger(int64_t value, char end) {
  writeNumber(*this, value, end);
}

static void writeFloat(OutputFile &file, const char *element, DType type,
                       char end) {
  double value = loadFloat(element, type);
  // Readers round text to f64 first. That changes the shortest text of one f32
  // only, 7.038531e-26, into its neighbour.
  if (type == DType::F64 || std::abs(value) == 7.038531e-26f)
    writeNumber(file, value, end);
  else
    writeNumber(file, float(value), end);
}

void OutputFile::writeElement(const Array &array, int64_t position, char end) {
  if (isInteger(array.dtype))
    return writeInteger(getInteger(array, position), end);
  const char *element = array.data + position * getBytes(array.dtype);
  DType real = getRealType(array.dtype);
  if (isComplex(array.dtype)) {
    writeFloat(*this, element, real, ' ');
    element += getBytes(real);
  }
  writeFloat(*this, element, real, end);
}

void OutputFile::writeEntries(const Array &coords, std::string_view padding,
                              const Array &values) {
  int64_t entries = coords.shape[1];
  for (int64_t entry = 0; entry < entries; ++entry) {
    for (int64_t mode = 0; mode < coords.shape[0]; ++mode)
      writeInteger(getInteger(coords, mode * entries + entry) + 1, ' ');
    write(padding);
    writeElement(values, entry, '\n');
    progress.update(double(entry) / entries);
  }
}

} // namespace insum::files
