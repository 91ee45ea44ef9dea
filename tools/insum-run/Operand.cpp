//===- Operand.cpp - From NAME=SOURCE to a tensor -------------------------===//

#include "Operand.h"
#include "Support.h"
#include "insum-c/Files.h"
#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>

namespace insum::run {

InsumOperand Operand::wrap() const {
  if (kind == InsumOperandAbsent || kind == InsumOperandSparse)
    return {kind,
            {nullptr, nullptr, nullptr, 0, InsumF32, INSUM_HOST},
            sparse.get()};
  return {kind, dense.wrap(), nullptr};
}

/// Makes the zeros of `random:` or `zeros:`.
static Dense makeZeros(const std::string &source, InsumDType dtype) {
  size_t start = source.find(':') + 1;
  size_t end = std::min(source.find(':', start), source.size());
  if (end < source.size()) {
    std::optional<InsumDType> given = parseDType(source.substr(end + 1));
    if (!given)
      fail("the type in '", source,
           "' must be f32, f64, f16, bf16, f8e4m3, f8e5m2, bool, i8, i32, i64, "
           "c64 "
           "or c128");
    dtype = *given;
  }
  Shape shape;
  for (const char *at = &source[start], *last = &source[end];; ++at) {
    auto [next, status] = std::from_chars(at, last, shape.emplace_back());
    at = next;
    if (status != std::errc() || shape.back() < 0 || (at != last && *at != 'x'))
      fail("the shape in '", source, "' must be lengths such as 3x4");
    if (at == last)
      break;
  }
  if (shape.size() > INSUM_MAX_RANK)
    fail("'", source, "' has ", shape.size(), " axes, and the limit is ",
         INSUM_MAX_RANK);
  return Dense::allocate(dtype, shape);
}

/// The values are odd multiples of a step that the type holds exactly, so none
/// is 0 and no float rounds to 1. A boolean is their sign. The standard fixes
/// the output of this generator, though not that of its distributions.
static void fillRandomly(Dense &tensor, const std::string &name) {
  // In the order of InsumDType.
  constexpr int significandBits[] = {11, 8, 24, 53, 7, 7, 7, 4, 3, 24, 53, 1};
  int bits = significandBits[tensor.dtype];
  double step = isInteger(tensor.dtype) ? 1 : std::ldexp(1.0, -bits);
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937_64 generator(seed);
  auto draw = [&] {
    return step * ((int64_t(generator()) >> (63 - bits)) | 1);
  };
  for (int64_t at = 0, size = tensor.size(); at < size; ++at) {
    double real = draw();
    tensor.store(at, {real, isComplex(tensor.dtype) ? draw() : 0});
  }
}

/// Takes a number off the front of `text`.
template <typename Value>
static std::errc takeNumber(std::string_view &text, Value &value) {
  bool plus = text.size() > 1 && text[0] == '+' && text[1] != '-';
  auto [end, status] =
      std::from_chars(text.data() + plus, text.data() + text.size(), value);
  if (status != std::errc::invalid_argument)
    text.remove_prefix(end - text.data());
  return status;
}

namespace {
/// A number on the command line.
struct Literal {
  Number value;
  /// The wide type of the kind that it is spelled as.
  InsumDType dtype;
  bool inRange;
};
} // namespace

/// Takes `2.5`, `3j` and `1-2j`, and with `integers` tells `2` from `2.0`.
static std::optional<Literal> parseLiteral(std::string_view text,
                                           bool integers) {
  std::string_view rest = text;
  int64_t whole = 0;
  if (std::errc status = takeNumber(rest, whole); integers && rest.empty())
    return Literal{whole, InsumI64, status == std::errc()};
  rest = text;
  double first = 0, second = 0;
  std::errc status = takeNumber(rest, first);
  if (status == std::errc::invalid_argument)
    return std::nullopt;
  bool inRange = status == std::errc();
  if (rest.empty())
    return Literal{first, InsumF64, inRange};
  if (rest == "j")
    return Literal{{0, first}, InsumC128, inRange};
  if (rest[0] != '+' && rest[0] != '-')
    return std::nullopt;
  inRange &= takeNumber(rest, second) == std::errc();
  if (rest != "j")
    return std::nullopt;
  return Literal{{first, second}, InsumC128, inRange};
}

static Dense makeScalar(const std::string &source, const Literal &literal,
                        InsumDType dtype) {
  Dense scalar = Dense::allocate(dtype, {});
  Number value = literal.value;
  isInteger(dtype) ? scalar.add(0, value) : scalar.store(0, value);
  Number stored = scalar.load(0);
  if (!literal.inRange ||
      (isInteger(dtype)
           ? stored != value
           : std::isinf(stored.real()) != std::isinf(value.real()) ||
                 std::isinf(stored.imag()) != std::isinf(value.imag())))
    fail("the number ", source, " is outside the range of ", getName(dtype));
  return scalar;
}

static Dense borrow(const InsumArray &array,
                    const std::shared_ptr<InsumFile> &owner) {
  return {array.dtype, Shape(array.shape, array.shape + array.rank),
          std::shared_ptr<void>(owner, array.data)};
}

static Dense densify(const Shape &shape, const Dense &coords,
                     const Dense &values) {
  Dense tensor = Dense::allocate(values.dtype, shape);
  for (int64_t entry = 0, entries = values.size(); entry < entries; ++entry) {
    int64_t position = 0;
    for (size_t mode = 0; mode < shape.size(); ++mode)
      position = position * shape[mode] +
                 int64_t(coords.load(mode * entries + entry).real());
    tensor.add(position, values.load(entry));
  }
  return tensor;
}

/// Text keeps a vector as one column or row, and a scalar as 1x1.
static void dropUnitAxes(Dense &tensor, const std::string &path,
                         const Options &options, size_t rank) {
  if (options.count("format") ? options.at("format") == "npy" : isNumPy(path))
    return;
  Shape shape = tensor.shape;
  for (size_t axis = shape.size(); axis-- > 0;)
    if (shape[axis] == 1 && shape.size() > rank)
      shape.erase(shape.begin() + axis);
  if (shape.size() == rank)
    tensor.shape = shape;
}

static std::string listNames(const InsumFile &file,
                             const InsumFileContents &contents) {
  std::string lines;
  const char *const *names = insumFileGetNames(&file);
  for (int64_t node = 0; names && node < contents.shape[0]; ++node)
    lines.append(names[node]).push_back('\n');
  return lines;
}

static std::shared_ptr<InsumFile> readFile(const std::string &path,
                                           const Options &options,
                                           InsumFileContents &contents) {
  InsumFile *handle;
  require(insumFileRead(path.c_str(), run::wrap(options).data(), options.size(),
                        &handle));
  insumFileGetContents(handle, &contents);
  return {handle, insumFileDestroy};
}

static Options getOptions(const Arguments &arguments, const std::string &name) {
  Options options;
  if (arguments.operandOptions.count(name))
    options = arguments.operandOptions.at(name);
  options.insert(arguments.fileOptions.begin(), arguments.fileOptions.end());
  return options;
}

static std::optional<InsumDType> getAskedType(const Options &options) {
  return options.count("dtype") ? parseDType(options.at("dtype"))
                                : std::nullopt;
}

static bool isRandom(const std::string &source) {
  return source.rfind("random:", 0) == 0;
}

/// Makes the tensor of `random:` or `zeros:`, if `source` is one.
static std::optional<Dense>
generate(const std::string &source, const std::string &name, InsumDType dtype) {
  if (!isRandom(source) && source.rfind("zeros:", 0) != 0)
    return std::nullopt;
  Dense tensor = makeZeros(source, dtype);
  if (isRandom(source))
    fillRandomly(tensor, name);
  return tensor;
}

Operand loadInput(const Arguments &arguments, const std::string &name,
                  int rank) {
  Options options = getOptions(arguments, name);
  std::optional<InsumDType> asked = getAskedType(options);
  const std::string &source = arguments.operands.at(name);
  if (auto tensor = generate(source, name, asked.value_or(InsumF32)))
    return {InsumOperandDense, *tensor};
  // An input keeps every digit, since a scalar does not promote the result.
  if (auto literal = parseLiteral(source, !asked || isInteger(*asked)))
    return {InsumOperandDense, makeScalar(source, *literal, literal->dtype)};

  InsumFileContents contents;
  std::shared_ptr<InsumFile> file = readFile(source, options, contents);
  if (contents.modes > 0) {
    InsumSparse *sparse;
    require(insumSparseCreate(&contents.coords, contents.shape,
                              &contents.values, nullptr, nullptr, &sparse));
    return {InsumOperandSparse,
            {},
            {sparse, insumSparseDestroy},
            listNames(*file, contents)};
  }
  Dense dense = borrow(contents.values, file);
  dropUnitAxes(dense, source, options, rank);
  return {InsumOperandDense, dense};
}

Operand loadOutput(const Arguments &arguments, const std::string &name,
                   int rank, InsumDType promoted) {
  Options options = getOptions(arguments, name);
  std::optional<InsumDType> asked = getAskedType(options);
  InsumDType whole = asked.value_or(
      isInteger(promoted)                             ? InsumI64
      : promoted == InsumF16 || promoted == InsumBF16 ? InsumF32
                                                      : promoted);
  InsumDType fraction = asked || !isInteger(whole) ? whole : InsumF64;
  const std::string &source = arguments.operands.at(name);
  if (auto tensor = generate(source, name, isRandom(source) ? fraction : whole))
    return {InsumOperandDense, *tensor};
  if (auto literal = parseLiteral(source, isInteger(whole))) {
    InsumDType dtype = isInteger(literal->dtype) ? whole : fraction;
    if (isInteger(dtype) && !isInteger(literal->dtype))
      fail("an output of ", getName(dtype), " must start as an integer, not ",
           source);
    if (isComplex(literal->dtype) && !isComplex(dtype))
      dtype = dtype == InsumF64 ? InsumC128 : InsumC64;
    return {InsumOperandDense, makeScalar(source, *literal, dtype)};
  }

  InsumFileContents contents;
  std::shared_ptr<InsumFile> file = readFile(source, options, contents);
  Dense dense = borrow(contents.values, file);
  if (dense.dtype == InsumBool ||
      (!asked && isInteger(dense.dtype) && !isInteger(promoted)))
    dense = dense.convert(getWideType(promoted));
  if (contents.modes > 0)
    dense = densify(Shape(contents.shape, contents.shape + contents.modes),
                    borrow(contents.coords, file), dense);
  dropUnitAxes(dense, source, options, rank);
  return {InsumOperandDense, dense, nullptr, listNames(*file, contents)};
}

} // namespace insum::run
