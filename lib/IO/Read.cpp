//===- Read.cpp - From a file's name and options to its reader ------------===//

#include "Archives.h"
#include "Formats.h"
#include "Text.h"
#include <algorithm>
#include <filesystem>

namespace insum {

using namespace files;

static std::vector<int> parseColumns(std::string_view text) {
  constexpr int64_t kMostColumns = 1 << 19;
  std::vector<int> columns;
  std::vector<bool> seen(kMostColumns + 1);
  for (std::string_view field : splitFields(text, ',')) {
    size_t dash = field.find('-');
    int64_t first = parseInteger(field.substr(0, dash)).value_or(0);
    int64_t last = parseInteger(field.substr(dash + 1)).value_or(0);
    if (first < 1 || last < first || last > kMostColumns)
      return {};
    for (int64_t column = first; column <= last; seen[column++] = true) {
      if (seen[column])
        return {};
      columns.push_back(column - 1);
    }
  }
  return columns;
}

void ReadOptions::set(std::string_view name, std::string_view value) {
  auto require = [&](bool valid, const std::string &expected) {
    if (!valid)
      fail("the option ", name, " must be ", expected, ", not ", quote(value));
  };
  if (name == "format") {
    require(findFormat(value), listFormats(/*written=*/false));
    format = toLower(value);
  } else if (name == "member") {
    member = value;
  } else if (name == "dtype") {
    std::optional<DType> type = parseDType(value);
    require(type && getBytes(*type) > 1,
            "f16, bf16, f32, f64, i32, i64, c64 or c128");
    dtype = type;
  } else if (name == "shape") {
    shape = parseShape(value);
    require(shape.has_value(), "lengths such as 4x5");
  } else if (name == "index-base") {
    require(value == "0" || value == "1", "0 or 1");
    indexBase = value == "1";
  } else if (name == "header" || name == "names") {
    require(value == "true" || value == "false", "true or false");
    (name == "header" ? header : names) = value == "true";
  } else if (name == "columns") {
    columns = parseColumns(value);
    require(!columns.empty(),
            "different columns, counted from 1, such as 1,2,4 or 2-9");
  } else if (name == "decimal") {
    require(value == "point" || value == "comma", "point or comma");
    decimalComma = value == "comma";
  } else {
    fail("unknown option ", quote(name), " for reading a file");
  }
}

[[noreturn]] static void refuseName(const std::string &name) {
  if (endsWith(name, ".bz2"))
    fail("cannot read ", name, ": bzip2 is not supported; unpack it first");
  fail("cannot read ", name, ": its name does not tell its format; set format ",
       "to ", listFormats(/*written=*/false), " (insum-run --format=mtx)");
}

static FileTensor read(ByteSource &source, const Format *format,
                       ReadOptions options) {
  if (!format)
    refuseName(source.name);
  if (!format->read)
    source.refuse("an npz file is an archive itself; unpack it first");
  options.format = format->name;
  return format->read(source, options);
}

/// The one member that holds a tensor. SuiteSparse packs a matrix as NAME/
/// NAME.mtx, beside its right-hand sides and notes.
static std::string chooseMember(const std::string &path, const Archive &archive,
                                const ReadOptions &options) {
  std::vector<std::string> all, known, named;
  for (const std::string &member : archive.members) {
    std::filesystem::path own(member);
    std::string stem = toLower(own.stem().string());
    // macOS adds a file that starts with "._" for each.
    if (stem.rfind("._", 0) == 0)
      continue;
    all.push_back(member);
    if (member == options.member)
      return member;
    const Format *format = findFormatOf(member);
    if (options.member
            ? own.filename() == *options.member
            : format && stem != "readme" && stem != "license" &&
                  (options.format.empty() || options.format == format->name))
      known.push_back(member);
    if (endsWith(member, ".mtx") && own.stem() == own.parent_path().filename())
      named.push_back(member);
  }
  for (const auto *choice : {&known, &named, &all})
    if (choice->size() == 1 && (choice == &known || !options.member))
      return choice->front();
  constexpr size_t kMostListed = 12;
  std::string list = all.empty() ? "no file" : "";
  for (size_t at = 0; at < std::min(all.size(), kMostListed); ++at)
    list += (at ? ", " : "") + quote(all[at]);
  fail(path, ": it holds ", list, all.size() > kMostListed ? " and more" : "",
       "; set member to the one to read (insum-run --member=NAME)");
}

FileTensor readFile(const std::string &path, const ReadOptions &options) {
  auto findOwnFormat = [&](std::string_view name) {
    return options.format.empty() ? findFormatOf(name)
                                  : findFormat(options.format);
  };
  bool isCompressed = endsWith(path, ".xz") || endsWith(path, ".zst");
  std::string plain = isCompressed || endsWith(path, ".gz")
                          ? path.substr(0, path.rfind('.'))
                          : path;
  if (bool isZip = endsWith(path, ".zip");
      isZip || endsWith(plain, ".tar") || endsWith(path, ".tgz")) {
    std::unique_ptr<Archive> archive =
        isZip ? Archive::openZip(path, /*isLimited=*/true)
              : Archive::openTar(path);
    std::string member = chooseMember(path, *archive, options);
    if (endsWith(member, ".gz"))
      fail(path, ": ", quote(member), " is compressed again; unpack it first");
    return read(*archive->open(member), findOwnFormat(member), options);
  }
  const Format *format = findOwnFormat(plain);
  if (format && !format->read && plain == path)
    return readNpz(path, options);
  // Opening a pipe waits for its writer.
  if (!format)
    refuseName(path);
  return read(*(isCompressed ? openCompressed(path)
                             : std::make_unique<InputFile>(path)),
              format, options);
}

} // namespace insum
