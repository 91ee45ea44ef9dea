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
           "' must be f32, f64, f16, bf16, i8, i32 or i64");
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
/// is 0 and no float rounds to 1. The standard fixes the output of this
/// generator, though not that of its distributions.
static void fillRandomly(Dense &tensor, const std::string &name) {
  constexpr int significandBits[] = {11, 8, 24, 53, 7, 7, 7};
  int bits = significandBits[tensor.dtype];
  double step = tensor.dtype > InsumF64 ? 1 : std::ldexp(1.0, -bits);
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937_64 generator(seed);
  for (int64_t at = 0, size = tensor.size(); at < size; ++at)
    tensor.store(at, step * ((int64_t(generator()) >> (63 - bits)) | 1));
}

static std::optional<Dense> parseScalar(const std::string &source,
                                        InsumDType dtype) {
  const char *last = source.data() + source.size();
  double value = 0;
  auto [end, status] =
      std::from_chars(source.data() + (source[0] == '+'), last, value);
  if (end != last || status == std::errc::invalid_argument)
    return std::nullopt;
  Dense scalar = Dense::allocate(dtype, {});
  scalar.store(0, value);
  if (status != std::errc() || std::isinf(scalar.load(0)) != std::isinf(value))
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
      position =
          position * shape[mode] + int64_t(coords.load(mode * entries + entry));
    tensor.store(position, tensor.load(position) + values.load(entry));
  }
  return tensor;
}

/// Matrix Market keeps a vector as one column or row, and a scalar as 1x1.
static void dropUnitAxes(Dense &tensor, const std::string &path, size_t rank) {
  for (std::string_view ending : {".mtx", ".mtx.gz", ".mm", ".mm.gz"}) {
    if (!hasEnding(path, ending))
      continue;
    Shape shape = tensor.shape;
    for (size_t axis = shape.size(); axis-- > 0;)
      if (shape[axis] == 1 && shape.size() > rank)
        shape.erase(shape.begin() + axis);
    if (shape.size() == rank)
      tensor.shape = shape;
  }
}

static Operand readOperand(const std::string &path, const Options &options,
                           int rank, bool isOutput) {
  InsumFile *handle;
  require(insumFileRead(path.c_str(), run::wrap(options).data(), options.size(),
                        &handle));
  std::shared_ptr<InsumFile> file(handle, insumFileDestroy);
  InsumFileContents contents;
  insumFileGetContents(handle, &contents);
  if (contents.values.dtype == InsumC64 || contents.values.dtype == InsumC128)
    fail(path, " holds complex values, which insum-run does not take; use "
               "insum.read in Python, or the C API");
  if (contents.modes > 0 && !isOutput) {
    InsumSparse *sparse;
    require(insumSparseCreate(&contents.coords, contents.shape,
                              &contents.values, nullptr, nullptr, &sparse));
    return {InsumOperandSparse, {}, {sparse, insumSparseDestroy}};
  }
  Dense dense = borrow(contents.values, file);
  if (contents.modes > 0)
    dense = densify(Shape(contents.shape, contents.shape + contents.modes),
                    borrow(contents.coords, file), dense);
  dropUnitAxes(dense, path, rank);
  return {InsumOperandDense, dense};
}

Operand loadOperand(const Arguments &arguments, const std::string &name,
                    int rank, bool isOutput) {
  Options options;
  if (arguments.operandOptions.count(name))
    options = arguments.operandOptions.at(name);
  options.insert(arguments.fileOptions.begin(), arguments.fileOptions.end());
  InsumDType dtype = *parseDType(options.at("dtype"));

  const std::string &source = arguments.operands.at(name);
  bool random = source.rfind("random:", 0) == 0;
  if (random || source.rfind("zeros:", 0) == 0) {
    Dense tensor = makeZeros(source, dtype);
    if (random)
      fillRandomly(tensor, name);
    return {InsumOperandDense, tensor};
  }
  // An input keeps every digit, since a scalar does not promote the result.
  if (auto scalar = parseScalar(source, isOutput ? dtype : InsumF64))
    return {InsumOperandDense, *scalar};
  return readOperand(source, options, rank, isOutput);
}

} // namespace insum::run
