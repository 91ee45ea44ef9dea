//===- Entries.cpp - The body of every text format ------------------------===//

#include "Entries.h"
#include "Arrays.h"
#include "Attributes.h"
#include "Formats.h"
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <deque>
#include <fast_float/fast_float.h>
#include <future>
#include <numeric>
#include <thread>

namespace insum::files {

/// Beyond this, the one thread that reads and joins sets the pace.
static constexpr unsigned kMaxThreads = 8;

void reflect(char *element, DType type, Symmetry symmetry) {
  if (symmetry == Symmetry::Symmetric)
    return;
  if (isInteger(type))
    return storeInteger(element, type, -loadInteger(element, type));
  // The sign of the last part, and then that of the real part before it.
  int64_t bytes = getBytes(type);
  element[bytes - 1] ^= char(0x80);
  if (symmetry == Symmetry::Skew && isComplex(type))
    element[bytes / 2 - 1] ^= char(0x80);
}

static int countParts(const EntryFormat &format) {
  return format.hasValues ? 1 + format.hasImaginaryParts : 0;
}

namespace {

/// A line's value: `integer` if the file is read as integers, else `parts`.
struct Value {
  double parts[2] = {1, 0};
  int64_t integer = 1;
};

/// Turns one block into a batch. Plain lines take a quick path that refuses
/// nothing; whatever it doubts goes to the path that knows every spelling.
class BlockParser {
public:
  /// `room` is how many more entries the header allows.
  BlockParser(const TextFile &file, const EntryFormat &format,
              int64_t firstLine, int64_t room)
      : file(file), format(format), modes(format.shape.size()),
        parts(countParts(format)), real(getRealType(format.dtype)),
        exact(isInteger(real)), overflow(exact ? 0 : getOverflow(real)),
        line(firstLine), room(room) {}

  EntryBatch parse(const std::string &block);

private:
  const char *parsePlainLine(const char *at, const char *end);
  void parseAnyLine(std::string_view text);
  int64_t parseCoordinate(std::string_view field, int mode) const;
  int64_t parseName(std::string_view field);
  void parsePart(int column, int part, Value &value);
  double parseNumber(std::string_view field) const;
  double parseValue(std::string_view field) const;
  int64_t parseExactValue(std::string_view field) const;
  std::string_view findValue(int part) const;
  void switchToReals();
  void addEntry(const int64_t *entry, const Value &value);
  void checkDiagonal(int64_t row, const Value &given) const;
  Array narrowValues() const;
  EntryBatch finish(int64_t lines);

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    file.refuse(line, parts...);
  }

  const TextFile &file;
  const EntryFormat &format;
  const int modes;
  /// How many numbers a value has, and their type.
  const int parts;
  DType real;
  /// Whether values are integers, which never pass through an f64.
  bool exact;
  double overflow;
  int64_t line;
  int64_t room;
  int64_t count = 0;
  Fields fields;
  Names names;
  std::vector<int64_t> coords;
  std::vector<double> values;
  std::vector<int64_t> integers;
};

} // namespace

EntryBatch BlockParser::parse(const std::string &block) {
  file.checkLength(block, line);
  bool plain = format.point == '.' && !format.hasAttributes &&
               !format.isTable && !format.hasNames &&
               format.columns.size() == format.numFields &&
               std::is_sorted(format.columns.begin(), format.columns.end());
  // Most lines are longer than this, and room that is not used costs nothing.
  size_t estimate = block.size() / (4 * format.numFields);
  coords.reserve(estimate * modes);
  exact ? integers.reserve(estimate * parts) : values.reserve(estimate * parts);
  int64_t firstLine = line;
  for (const char *at = block.data(), *end = at + block.size(); at != end;
       ++line) {
    const char *lineEnd = plain ? parsePlainLine(at, end) : nullptr;
    if (!lineEnd) {
      lineEnd = std::find_if(at, end, isLineEnd);
      parseAnyLine({at, size_t(lineEnd - at)});
    }
    at = skipLineEnd(lineEnd);
  }
  return finish(line - firstLine);
}

/// Gives the end of the line, or null. Every scan stops at that end at the
/// latest, so none needs a bound.
const char *BlockParser::parsePlainLine(const char *at, const char *end) {
  const char separator = format.separator;
  auto skipBlanks = [&] {
    while (*at == ' ' || (*at == '\t' && separator != '\t'))
      ++at;
  };
  int64_t entry[kMaxRank];
  for (int mode = 0; mode < modes; ++mode) {
    skipBlanks();
    const char *start = at;
    uint64_t number = 0;
    for (; *at >= '0' && *at <= '9'; ++at)
      number = number * 10 + (*at - '0');
    if (at == start || at - start > 18 ||
        number - format.base >= uint64_t(format.shape[mode]))
      return nullptr;
    entry[mode] = number;
    if (mode + 1 < format.numFields) {
      if (separator == ' ' ? !isBlank(*at) : *at != separator)
        return nullptr;
      ++at;
    }
  }
  Value value;
  for (int part = 0; part < parts; ++part) {
    if (part > 0 && !isBlank(*at))
      return nullptr;
    skipBlanks();
    if (exact) {
      auto result = std::from_chars(at, end, value.integer);
      if (result.ec != std::errc() || !fits(value.integer, real) ||
          (value.integer == 0 && *at == '-'))
        return nullptr;
      at = result.ptr;
      continue;
    }
    double &number = value.parts[part];
    auto result = fast_float::from_chars(at, end, number);
    if (result.ec != std::errc() || !(std::abs(number) < overflow) ||
        (format.wholeValues && number != std::trunc(number)))
      return nullptr;
    at = result.ptr;
  }
  skipBlanks();
  if (!isLineEnd(*at))
    return nullptr;
  addEntry(entry, value);
  return at;
}

/// Whether `field` is an i64 in plain digits. Only a float can be -0.
static bool isPlainInteger(std::string_view field) {
  return field.find_first_not_of("+-0123456789") == std::string_view::npos &&
         parseInteger(field) && (field[0] != '-' || parseInteger(field) != 0);
}

void BlockParser::switchToReals() {
  values.reserve(integers.capacity());
  values.assign(integers.begin(), integers.end());
  integers = std::vector<int64_t>();
  real = DType::F64;
  exact = false;
  overflow = getOverflow(real);
}

void BlockParser::parseAnyLine(std::string_view text) {
  size_t end = format.hasAttributes ? findAttributes(text) : text.size();
  splitFields(text.substr(0, end), format.separator, fields);
  if (end < text.size())
    fields.push_back(text.substr(end));
  if (fields.empty() && format.hasNames &&
      mayBeEdge(text, format.separator, format.numFields))
    refuse(quote(text), kMayBeEdge);
  // The rows after one of empty cells would have the wrong numbers.
  if (fields.empty() &&
      (!format.isTable || trim(text).find_first_of("\",;|") != 0))
    return;
  // A table's row may end with empty cells that are not needed.
  int needed =
      format.separator == ' '
          ? format.numFields
          : *std::max_element(format.columns.begin(), format.columns.end()) + 1;
  if (fields.size() < needed || fields.size() > format.numFields)
    refuse("expected ", format.numFields,
           format.numFields == 1 ? " field" : " fields", " but found ",
           fields.size(), " in ", quote(text));
  int64_t entry[kMaxRank];
  for (int mode = 0; mode < modes; ++mode) {
    std::string_view field = fields[format.columns[mode]];
    entry[mode] =
        format.hasNames ? parseName(field) : parseCoordinate(field, mode);
  }
  Value value;
  for (int cell = 0; cell < (format.isTable ? format.columns.size() : 1);
       ++cell) {
    for (int part = 0; part < parts; ++part)
      parsePart(cell + part, part, value);
    addEntry(entry, value);
  }
}

void BlockParser::parsePart(int column, int part, Value &value) {
  std::string_view field = findValue(column);
  if (exact && format.infersType && !isPlainInteger(field))
    switchToReals();
  if (exact)
    value.integer = parseExactValue(field);
  else
    value.parts[part] = parseValue(field);
}

int64_t BlockParser::parseName(std::string_view field) {
  if (field.empty() || field.find('\0') != field.npos)
    refuse("a node cannot have the name ", quote(field));
  if (field.find("\"\"") == field.npos)
    return names.find(field);
  // Within quotes, a quote is written twice.
  std::string name(field);
  for (size_t at = 0; (at = name.find("\"\"", at)) != name.npos;)
    name.erase(at++, 1);
  return names.find(name);
}

int64_t BlockParser::parseCoordinate(std::string_view field, int mode) const {
  std::optional<int64_t> number = parseInteger(field, format.point);
  if (!number)
    refuse("the coordinate ", quote(field), " is not a 64-bit integer",
           !format.nameAdvice.empty() && parseReal(field, format.point)
               ? "; for a dense matrix, set format to table (insum-run "
                 "--format=table)"
               : format.nameAdvice);
  int64_t length = format.shape[mode];
  if (*number < format.base)
    refuse("the coordinate ", *number, " is below the first, which is ",
           format.base, *number == 0 ? format.baseAdvice : "");
  if (*number - format.base < length)
    return *number;
  if (length == EntryFormat::kUnbounded)
    refuse("the coordinate ", *number, " is too large");
  refuse("the coordinate ", *number, " is outside the shape ",
         formatShape(format.shape), *number == length ? format.baseAdvice : "");
}

std::string_view BlockParser::findValue(int part) const {
  std::string_view field = fields[format.columns[modes + part]];
  if (format.hasAttributes && format.columns.back() + 1 == format.numFields)
    return findWeight(field, file, line);
  return field;
}

double BlockParser::parseNumber(std::string_view field) const {
  std::optional<double> value = parseReal(field, format.point);
  if (!value && parseReal(field, ','))
    refuse("the value ", quote(field),
           " has a comma; if that is its decimal mark, set decimal to comma "
           "(insum-run --decimal=comma)");
  if (!value)
    refuse("the value ", quote(field), " is not a number",
           format.isTable ? "; set columns to those of numbers, counted from "
                            "1, as in insum-run --columns=2,3"
                          : "");
  if (format.wholeValues && *value != std::trunc(*value))
    refuse("the value ", quote(field),
           " is not an integer, which the banner promises");
  return *value;
}

double BlockParser::parseValue(std::string_view field) const {
  double value = parseNumber(field);
  // It may say "inf".
  if (std::abs(value) >= overflow && field.find_first_of("iI") == field.npos)
    refuse("the value ", quote(field), " overflows ", getName(format.dtype));
  return value;
}

int64_t BlockParser::parseExactValue(std::string_view field) const {
  std::optional<int64_t> value = parseInteger(field, format.point);
  if (value && fits(*value, real))
    return *value;
  double number = parseNumber(field);
  if (number != std::trunc(number))
    refuse("the value ", quote(field),
           " is not an integer, so it cannot be read as ", getName(real));
  if (real == DType::I64 && std::abs(number) < 0x1p63)
    refuse("the value ", quote(field),
           " may have been rounded; from 2^53 on, write an integer in plain "
           "digits",
           format.typeAdvice);
  refuse("the value ", quote(field), " overflows ", getName(real),
         format.typeAdvice);
}

void BlockParser::checkDiagonal(int64_t row, const Value &given) const {
  const double value[] = {exact ? double(given.integer) : given.parts[0],
                          given.parts[1]};
  bool skew = format.symmetry == Symmetry::Skew;
  if (skew && value[0] != 0)
    refuse(
        "a skew-symmetric matrix has only zeros on its diagonal, but entry (",
        row, ", ", row, parts == 2 ? ") has the real part " : ") is ",
        value[0]);
  if (format.symmetry != Symmetry::Symmetric && value[1] != 0)
    refuse(skew ? "a skew-symmetric matrix has only zeros on its diagonal"
                : "a hermitian matrix has a real diagonal",
           ", but entry (", row, ", ", row, ") has the imaginary part ",
           value[1]);
}

inline void BlockParser::addEntry(const int64_t *entry, const Value &value) {
  if (count++ == room)
    refuse("more entries follow than the ", *format.promised, " that line ",
           format.promiseLine, " promises");
  if (format.symmetry != Symmetry::General && modes == 2 &&
      entry[0] == entry[1])
    checkDiagonal(entry[0], value);
  for (int mode = 0; mode < modes; ++mode)
    coords.push_back(entry[mode]);
  if (parts == 0)
    return;
  if (!exact) {
    values.push_back(value.parts[0]);
    if (isComplex(format.dtype))
      values.push_back(value.parts[1]);
    return;
  }
  if (format.symmetry == Symmetry::Skew &&
      value.integer == (real == DType::I32 ? INT32_MIN : INT64_MIN))
    refuse("the mirror image of the value ", value.integer, " overflows ",
           getName(real));
  integers.push_back(value.integer);
}

Array BlockParser::narrowValues() const {
  Array narrow =
      Array::allocate(real, {int64_t(exact ? integers.size() : values.size())});
  if (exact)
    withIntegerType(real, [&](auto zero) {
      std::copy(integers.begin(), integers.end(), narrow.as<decltype(zero)>());
    });
  else if (real == DType::F64)
    std::copy(values.begin(), values.end(), narrow.as<double>());
  else if (real == DType::F32)
    std::copy(values.begin(), values.end(), narrow.as<float>());
  else
    for (size_t at = 0; at < values.size(); ++at)
      storeFloat(narrow.as<uint16_t>() + at, real, values[at]);
  return narrow;
}

/// Narrows the entries, since batches last until the whole file is read.
EntryBatch BlockParser::finish(int64_t lines) {
  EntryBatch batch;
  batch.names = std::move(names.all);
  batch.lines = lines;
  for (int mode = 0; mode < modes; ++mode) {
    int64_t highest = -1;
    bool hasZero = false;
    for (size_t at = mode; at < coords.size(); at += modes) {
      highest = std::max(highest, coords[at]);
      hasZero |= coords[at] == 0;
    }
    batch.highest.push_back(highest);
    batch.hasZero |= hasZero;
  }
  if (format.symmetry != Symmetry::General) {
    for (size_t at = 0; at < coords.size(); at += 2) {
      batch.above += coords[at] < coords[at + 1];
      batch.below += coords[at] > coords[at + 1];
    }
  }
  batch.coords =
      Array::allocate(getCoordinateType(batch.highest), {count, modes});
  withIntegerType(batch.coords.dtype, [&](auto zero) {
    std::copy(coords.begin(), coords.end(), batch.coords.as<decltype(zero)>());
  });
  batch.values = narrowValues();
  return batch;
}

/// Little work is not worth a thread, and any is done in place if no thread can
/// be had.
static std::launch choosePolicy(int64_t size) {
  return size < (1 << 16) ? std::launch::deferred
                          : std::launch::async | std::launch::deferred;
}

Entries::Entries(TextFile &file, EntryFormat given,
                 const std::vector<Line> &first)
    : format(std::move(given)), dtype(format.dtype) {
  if (format.columns.empty()) {
    format.numFields = format.shape.size() + countParts(format);
    format.columns.resize(format.numFields);
    std::iota(format.columns.begin(), format.columns.end(), 0);
  }
  const int64_t limit = format.promised.value_or(INT64_MAX);
  auto parse = [&](const std::string &block, int64_t line, int64_t room) {
    return BlockParser(file, format, line, room).parse(block);
  };
  for (const Line &line : first)
    add(parse(line.text + '\n', line.number, limit - count));

  // A block is parsed before it is known what precedes it. If it is at fault,
  // it is parsed again in its turn, to refuse the right line.
  struct Job {
    std::string block;
    std::future<std::optional<EntryBatch>> batch;
  };
  auto attempt = [&](const Job *job) -> std::optional<EntryBatch> {
    try {
      return parse(job->block, 0, limit);
    } catch (const Error &) {
      return std::nullopt;
    }
  };
  std::deque<Job> jobs;
  int64_t line = file.getLinesRead() + 1;
  auto collect = [&] {
    std::optional<EntryBatch> batch = jobs.front().batch.get();
    if (!batch || batch->coords.shape[0] > limit - count)
      batch = parse(jobs.front().block, line, limit - count);
    line += batch->lines;
    add(std::move(*batch));
    jobs.pop_front();
  };
  unsigned threads = std::min(std::thread::hardware_concurrency(), kMaxThreads);
  for (std::string block; !(block = file.readBlock()).empty();) {
    Job &job = jobs.emplace_back();
    job.block = std::move(block);
    job.batch = std::async(choosePolicy(job.block.size()), attempt, &job);
    if (jobs.size() > threads)
      collect();
  }
  while (!jobs.empty())
    collect();

  if (format.promised && count < limit)
    file.refuse(format.promiseLine, "this line promises ", limit,
                limit == 1 ? " entry" : " entries", ", but the file holds ",
                count);
}

/// Each batch has numbered its names alone.
void Entries::renumber(EntryBatch &batch) {
  std::vector<int32_t> numbers;
  for (const std::string &name : batch.names)
    numbers.push_back(names.find(name));
  if (names.all.size() > INT32_MAX)
    fail("a file may name ", INT32_MAX, " nodes at most");
  auto *coords = batch.coords.as<int32_t>();
  for (int64_t at = 0, end = batch.coords.getNumElements(); at < end; ++at)
    coords[at] = numbers[coords[at]];
  batch.names = {};
}

void Entries::add(EntryBatch batch) {
  if (batch.coords.shape[0] == 0)
    return;
  if (format.hasNames)
    renumber(batch);
  count += batch.coords.shape[0];
  hasZero |= batch.hasZero;
  above += batch.above;
  below += batch.below;
  if (format.infersType && batch.values.dtype == DType::F64)
    dtype = DType::F64;
  batches.push_back(std::move(batch));
}

Shape Entries::getBounds(size_t skipped) const {
  Shape bounds(format.shape.size());
  for (size_t at = skipped; at < batches.size(); ++at)
    for (size_t mode = 0; mode < bounds.size(); ++mode)
      bounds[mode] =
          std::max(bounds[mode], batches[at].highest[mode] - format.base + 1);
  return bounds;
}

void Entries::moveValues(const Array &destination) {
  if (!format.hasValues)
    return fillWithOnes(destination);
  char *next = destination.data;
  for (EntryBatch &batch : batches) {
    const Array &part = batch.values;
    if (part.dtype == DType::I64 && dtype == DType::F64)
      std::copy_n(part.as<int64_t>(), part.shape[0],
                  reinterpret_cast<double *>(next));
    else
      std::copy_n(part.data, part.getNumBytes(), next);
    next += part.getNumBytes();
    batch.values = {};
  }
}

Array Entries::takeValues() {
  Array values = Array::allocate(dtype, {count});
  moveValues(values);
  return values;
}

/// Fills the arrays of `matrix` beyond its first `count` entries.
template <typename Coordinate, typename Bits>
static void mirror(const FileTensor &matrix, int64_t count, Symmetry symmetry) {
  Coordinate *rows = matrix.coords->as<Coordinate>();
  Coordinate *columns = rows + matrix.coords->shape[1];
  Bits *values = matrix.values.as<Bits>();
  for (int64_t entry = 0, image = count; entry < count; ++entry) {
    if (rows[entry] == columns[entry])
      continue;
    rows[image] = columns[entry];
    columns[image] = rows[entry];
    values[image] = values[entry];
    reflect(reinterpret_cast<char *>(values + image), matrix.values.dtype,
            symmetry);
    ++image;
  }
}

FileTensor Entries::takeSparse(const Shape &shape) {
  int64_t modes = shape.size(), total = count + above + below;
  FileTensor tensor{Array::allocate(dtype, {total}),
                    Array::allocate(getCoordinateType(shape), {modes, total}),
                    shape};
  auto values =
      std::async(choosePolicy(count), [&] { moveValues(tensor.values); });
  withIntegerType(tensor.coords->dtype, [&](auto coordinate) {
    using Coordinate = decltype(coordinate);
    Coordinate *next = tensor.coords->as<Coordinate>();
    for (EntryBatch &batch : batches) {
      int64_t size = batch.coords.shape[0], base = format.base;
      withIntegerType(batch.coords.dtype, [&](auto written) {
        const auto *source = batch.coords.as<decltype(written)>();
        for (int64_t mode = 0; mode < modes; ++mode)
          for (int64_t entry = 0; entry < size; ++entry)
            next[mode * total + entry] = source[entry * modes + mode] - base;
      });
      next += size;
      batch.coords = {};
    }
    values.get();
    if (total > count)
      withWidthOf(dtype, [&](auto bits) {
        mirror<Coordinate, decltype(bits)>(tensor, count, format.symmetry);
      });
  });
  return tensor;
}

} // namespace insum::files
