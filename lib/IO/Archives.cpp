//===- Archives.cpp - The bytes of a packed file --------------------------===//
//
// libarchive reads tar files, xz and zstd. Its gzip filter
// checks no checksum, so zlib takes that layer off first. Its zip reader needs
// a library of ciphers, which minizip does not.
//
//===----------------------------------------------------------------------===//

#include "Archives.h"
#include <archive.h>
#include <archive_entry.h>
#include <exception>
#include <filesystem>
#include <minizip/unzip.h>

namespace insum::files {

/// Text compresses some twenty times at best.
static void checkUnpacked(const std::string &path, double bytes) {
  constexpr int64_t kMostGrowth = 200, kAlwaysAllowed = 256 << 20;
  std::error_code error;
  if (bytes > kAlwaysAllowed &&
      bytes > kMostGrowth * double(std::filesystem::file_size(path, error)))
    fail(path, ": it unpacks to over ", kAlwaysAllowed >> 20, " MiB and ",
         kMostGrowth, " times its size, which is the limit; if you trust it, ",
         "unpack it first");
}

namespace {

/// The member of a tar file that was last reached, or a whole compressed file.
class Unpacked final : public ByteSource {
public:
  Unpacked(const std::string &path, std::string name, bool isTar)
      : ByteSource(std::move(name)), file(path),
        reader(archive_read_new(), archive_read_free) {
    archive_read_support_filter_xz(reader.get());
    archive_read_support_filter_zstd(reader.get());
    archive_read_support_format_empty(reader.get());
    isTar ? archive_read_support_format_tar(reader.get())
          : archive_read_support_format_raw(reader.get());
    check(archive_read_open(reader.get(), this, nullptr, fill, nullptr));
  }

  /// Goes to the next regular file, and gives its name.
  std::optional<std::string> advance() {
    archive_entry *entry;
    while (check(archive_read_next_header(reader.get(), &entry)) !=
           ARCHIVE_EOF) {
      checkUnpacked(file.name, declared += archive_entry_size(entry));
      const char *own = archive_entry_pathname(entry);
      if (own && archive_entry_filetype(entry) == AE_IFREG &&
          !archive_entry_hardlink(entry))
        return own;
    }
    // The checksum comes last.
    while (file.read(buffer.data(), buffer.size()) > 0)
      checkUnpacked(file.name, declared += buffer.size());
    return std::nullopt;
  }

private:
  int readSome(char *destination, int count) override {
    if (archive_format(reader.get()) == ARCHIVE_FORMAT_EMPTY)
      return 0;
    int done = check(archive_read_data(reader.get(), destination, count));
    checkUnpacked(file.name, archive_filter_bytes(reader.get(), 0));
    return done;
  }

  static la_ssize_t fill(archive *, void *context, const void **block) {
    auto &self = *static_cast<Unpacked *>(context);
    *block = self.buffer.data();
    try {
      return self.file.read(self.buffer.data(), self.buffer.size());
    } catch (...) {
      self.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  int64_t check(int64_t status) {
    if (failure)
      std::rethrow_exception(failure);
    if (status < 0 && status != ARCHIVE_WARN) {
      const char *cause = archive_error_string(reader.get());
      refuse("cannot unpack it: ", cause ? cause : "it is cut short");
    }
    return status;
  }

  InputFile file;
  std::vector<char> buffer = std::vector<char>(1 << 16);
  std::exception_ptr failure;
  double declared = 0;
  std::unique_ptr<archive, int (*)(archive *)> reader;
};

class Tar final : public Archive {
public:
  explicit Tar(const std::string &path) : path(path) {
    Unpacked whole(path, path, /*isTar=*/true);
    if (!std::filesystem::is_regular_file(path))
      whole.refuse("an archive is read twice, so it cannot be a pipe");
    while (std::optional<std::string> member = whole.advance())
      members.push_back(*member);
  }
  std::unique_ptr<ByteSource> open(const std::string &member) override {
    auto source = std::make_unique<Unpacked>(
        path, concat(path, " (", member, ")"), /*isTar=*/true);
    while (source->advance().value_or(member) != member)
      ;
    return source;
  }

private:
  std::string path;
};

/// The member of a zip archive that was last located.
class Zipped final : public ByteSource {
public:
  Zipped(unzFile zip, std::string name)
      : ByteSource(std::move(name)), zip(zip) {
    if (unzOpenCurrentFile(zip) != UNZ_OK)
      refuse("the member is damaged, or compressed by an unknown method");
  }
  ~Zipped() override { unzCloseCurrentFile(zip); }

private:
  int readSome(char *destination, int count) override {
    if (hasEnded)
      return 0;
    int done = unzReadCurrentFile(zip, destination, count);
    hasEnded = done == 0;
    // Closing compares the checksum.
    if (done < 0 || (hasEnded && unzCloseCurrentFile(zip) != UNZ_OK))
      refuse("the member is damaged");
    return done;
  }

  unzFile zip;
  bool hasEnded = false;
};

class Zip final : public Archive {
public:
  Zip(const std::string &path, bool isLimited)
      : path(path), zip(unzOpen64(path.c_str()), unzClose) {
    if (char first; !zip) {
      // minizip gives no reason, and a plain read does.
      InputFile(path).read(&first, 1);
      fail(path, ": this is not a zip archive, or it is cut short");
    }
    double bytes = 0;
    std::vector<char> name(UINT16_MAX + 1);
    unz_file_info64 info;
    for (int status = unzGoToFirstFile(zip.get());
         status == UNZ_OK &&
         unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size(),
                                 nullptr, 0, nullptr, 0) == UNZ_OK;
         status = unzGoToNextFile(zip.get())) {
      bytes += info.uncompressed_size;
      if (std::string own = name.data(); !own.empty() && own.back() != '/')
        members.push_back(own);
    }
    if (isLimited)
      checkUnpacked(path, bytes);
  }
  std::unique_ptr<ByteSource> open(const std::string &member) override {
    if (unzLocateFile(zip.get(), member.c_str(), 1) != UNZ_OK)
      fail(path, ": cannot find ", quote(member), " in it");
    return std::make_unique<Zipped>(zip.get(), concat(path, " (", member, ")"));
  }

private:
  std::string path;
  std::unique_ptr<void, int (*)(unzFile)> zip;
};

} // namespace

std::unique_ptr<ByteSource> openCompressed(const std::string &path) {
  auto source = std::make_unique<Unpacked>(path, path, /*isTar=*/false);
  source->advance();
  return source;
}

std::unique_ptr<Archive> Archive::openTar(const std::string &path) {
  return std::make_unique<Tar>(path);
}

std::unique_ptr<Archive> Archive::openZip(const std::string &path,
                                          bool isLimited) {
  return std::make_unique<Zip>(path, isLimited);
}

} // namespace insum::files
