//===- CodeCache.cpp - Compiled code, kept in memory and on disk ----------===//
//
// A file is named after the hash of its key. It holds the hash of its key and
// its object, and then the object, so a damaged or misnamed one is never run.
// Anyone can make such a hash, so nor is one that another user could have
// written.
//
//===----------------------------------------------------------------------===//

#include "CodeCache.h"
#include "insum/Support/Error.h"
#include "insum/Support/RecentlyUsed.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SHA256.h"
#include "llvm/Support/raw_ostream.h"
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/stat.h>
#include <unistd.h>

/// The linker script places these round the library's build ID, which is a hash
/// of all its code.
extern "C" const char insumBuildBegin[], insumBuildEnd[];

namespace fs = std::filesystem;

namespace insum {

static constexpr size_t kHashLength = 64;
static constexpr const char *kExtension = ".kernel";

static std::string hash(const std::string &text) {
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)),
                     /*LowerCase=*/true);
}

static std::string getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

/// Empty if there is nowhere to keep a cache.
static fs::path getFolder() {
  if (fs::path folder = getVariable("INSUM_CACHE_DIR"); !folder.empty())
    return folder;
  if (fs::path base = getVariable("XDG_CACHE_HOME"); base.is_absolute())
    return base / "insum";
  fs::path home = getVariable("HOME");
  return home.empty() ? home : home / ".cache/insum";
}

/// Whether only this user, or root, can have written it.
static bool isPrivate(const struct stat &status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) &&
         !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static bool isPrivateFolder(const fs::path &folder) {
  struct stat status;
  return stat(folder.c_str(), &status) == 0 && isPrivate(status);
}

static std::optional<std::string> read(const fs::path &path,
                                       const std::string &key) {
  if (!isPrivateFolder(path.parent_path()))
    return std::nullopt;
  // The folder may be exchanged meanwhile, so the open file is checked too.
  int descriptor =
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0)
    return std::nullopt;
  llvm::scope_exit closing([&] { close(descriptor); });
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
      !isPrivate(status))
    return std::nullopt;
  auto file = llvm::MemoryBuffer::getOpenFile(
      descriptor, path.string(), status.st_size,
      /*RequiresNullTerminator=*/false, /*IsVolatile=*/true);
  if (!file)
    return std::nullopt;
  llvm::StringRef contents = (*file)->getBuffer();
  std::string object = contents.substr(kHashLength).str();
  if (contents.take_front(kHashLength) != hash(key + object))
    return std::nullopt;
  futimens(descriptor, nullptr);
  return object;
}

/// Removes our least recently used files until they fit INSUM_CACHE_BYTES.
static void trim(const fs::path &folder) {
  uint64_t limit = 64 << 20, total = 0;
  llvm::to_integer(getVariable("INSUM_CACHE_BYTES"), limit);
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> files;
  std::error_code error, gone;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() != kExtension ||
        entry->path().stem().string().size() < kHashLength)
      continue;
    uint64_t bytes = entry->file_size(gone);
    if (!gone)
      files.emplace_back(entry->last_write_time(gone), bytes, entry->path());
  }
  std::sort(files.rbegin(), files.rend());
  for (const auto &[time, bytes, path] : files) {
    total += bytes;
    if (total > limit)
      fs::remove(path, gone);
  }
}

static void write(const fs::path &path, const std::string &key,
                  const std::string &object) {
  namespace system = llvm::sys::fs;
  fs::path folder = path.parent_path();
  if (system::create_directories(folder.string(), /*IgnoreExisting=*/true,
                                 system::owner_all) ||
      !isPrivateFolder(folder))
    return;
  fs::path temporary =
      folder / concat(key, "-", std::random_device()(), kExtension);
  int descriptor;
  if (system::openFileForWrite(temporary.string(), descriptor,
                               system::CD_CreateNew, system::OF_None,
                               system::all_read | system::owner_write))
    return;
  llvm::raw_fd_ostream file(descriptor, /*shouldClose=*/true);
  file << hash(key + object) << object;
  file.close();
  std::error_code ignored;
  if (!file.has_error())
    fs::rename(temporary, path, ignored);
  file.clear_error();
  fs::remove(temporary, ignored);
  trim(folder);
}

static std::string getKey(const std::string &identity) {
  return hash(std::string(insumBuildBegin, insumBuildEnd) + identity);
}

std::optional<std::string> findOnDisk(const std::string &identity) {
  std::string key = getKey(identity);
  fs::path folder = getFolder();
  return folder.empty() ? std::nullopt : read(folder / (key + kExtension), key);
}

void keepOnDisk(const std::string &identity, const std::string &contents) {
  std::string key = getKey(identity);
  if (fs::path folder = getFolder(); !folder.empty())
    write(folder / (key + kExtension), key, contents);
}

std::shared_ptr<const Code>
getCode(const std::string &identity,
        const std::function<std::string()> &compile) {
  static auto &memory = *new RecentlyUsed<std::string, Code>(512);
  return memory.get(getKey(identity), [&] {
    std::optional<std::string> object = findOnDisk(identity);
    if (!object) {
      object = compile();
      keepOnDisk(identity, *object);
    }
    return std::make_shared<Code>(*object);
  });
}

} // namespace insum
