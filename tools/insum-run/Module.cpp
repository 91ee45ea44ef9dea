//===- Module.cpp - Running a function of an MLIR file --------------------===//

#include "Module.h"
#include "Check.h"
#include "Operand.h"
#include "Support.h"
#include "insum-c/Files.h"
#include "insum-c/Functions.h"
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>

namespace insum::run {

bool isModule(const std::string &word) {
  std::filesystem::path ending = std::filesystem::path(word).extension();
  return word == "/dev/stdin" || ending == ".mlir" || ending == ".mlirbc";
}

static std::shared_ptr<InsumFunction> readFunction(const Arguments &arguments) {
  std::ifstream file(*arguments.statement, std::ios::binary);
  if (!file)
    fail("cannot open ", *arguments.statement, ": ", std::strerror(errno));
  std::string text(std::istreambuf_iterator<char>(file), {});
  Options options = arguments.statementOptions;
  options["file"] = *arguments.statement;
  InsumFunction *function;
  require(insumFunctionCreate(text.data(), text.size(), wrap(options).data(),
                              options.size(), &function));
  return {function, insumFunctionDestroy};
}

/// The signature stands in for a type or a shape that the operand leaves out.
static Operand load(Arguments arguments, const std::string &name,
                    const InsumOutputType &type) {
  if (!arguments.operands.count(name))
    fail("the operand '", name, "' is missing; give it as ", name, "=FILE");
  Shape shape(type.shape, type.shape + type.rank);
  std::string &source = arguments.operands[name];
  bool isStatic = std::count(shape.begin(), shape.end(), -1) == 0;
  if ((source == "random" || source == "zeros") && isStatic && type.rank > 0)
    source += concat(":", formatShape(shape), ":", getName(type.dtype));
  Options &options = arguments.operandOptions[name];
  if (type.dtype != InsumI8 && type.dtype != InsumF8E4M3 &&
      type.dtype != InsumF8E5M2)
    options.try_emplace("dtype", getName(type.dtype));
  if (isStatic && type.modes == type.rank && type.rank > 0)
    options.try_emplace("shape", formatShape(shape));
  Operand operand = loadInput(arguments, name, type.rank);
  // A file's narrow integers are read as i32.
  bool fitsBytes = operand.kind == InsumOperandDense && type.dtype == InsumI8;
  for (int64_t at = 0; fitsBytes && at < operand.dense.size(); ++at)
    fitsBytes = std::abs(operand.dense.load(at).real() + 0.5) < 128;
  if (operand.kind == InsumOperandDense &&
      (operand.dense.shape.empty() || fitsBytes) &&
      getWideType(operand.dense.dtype) == getWideType(type.dtype))
    operand.dense = operand.dense.convert(type.dtype);
  return operand;
}

/// Nothing is known of the terms, so each cell may differ by a share of the
/// largest, which allows for sums of some thousands.
static Expected expect(Operand given, InsumDType dtype) {
  Expected expected;
  if (given.sparse)
    expected.entries.emplace(given.sparse);
  for (int64_t at = 1; given.sparse && at < expected.entries->info.entries;
       ++at)
    if (!expected.entries->precedes(at - 1,
                                    expected.entries->getCoordinates(at)))
      fail("--check needs the entries of a sparse file in row-major order");
  const Dense &values = given.sparse ? expected.entries->values : given.dense;
  expected.values = values.convert(getWideType(dtype));
  long double largest = 0;
  for (int64_t at = 0; at < values.size(); ++at)
    if (long double size = std::abs(values.load(at)); std::isfinite(size))
      largest = std::max(largest, size);
  double share = isInteger(dtype)                          ? 0
                 : dtype == InsumF64 || dtype == InsumC128 ? 1e-12
                 : dtype == InsumF32 || dtype == InsumC64  ? 1e-5
                 : dtype == InsumF16                       ? 2e-3
                                                           : 2e-2;
  expected.tolerances = Dense::allocate(InsumF64, values.shape);
  for (int64_t at = 0; at < values.size(); ++at)
    expected.tolerances.store(at, share * largest);
  return expected;
}

/// For each result, the file that -o gives it, or nothing.
static std::vector<std::string> findFiles(const Arguments &arguments,
                                          size_t count) {
  std::vector<std::string> files(count);
  for (const std::string &word : arguments.outputs) {
    size_t result = 0;
    while (result < count && word.rfind(concat("result", result, "="), 0) != 0)
      ++result;
    if (result == count && count != 1)
      fail("-o ", word, " needs the name of one of the ", count,
           " results, as in -o result0=FILE");
    files[result % count] =
        result < count ? word.substr(word.find('=') + 1) : word;
  }
  return files;
}

void runModule(Arguments arguments) {
  if (!arguments.constants.empty() || arguments.namesFile)
    fail("--constant and --write-names are for a statement");
  std::shared_ptr<InsumFunction> function = readFunction(arguments);
  size_t count = insumFunctionGetNumResults(function.get());
  std::set<std::string> names;
  std::vector<Operand> operands;
  std::vector<InsumOperand> wrapped;
  operands.reserve(insumFunctionGetNumArguments(function.get()));
  for (size_t at = 0; at < insumFunctionGetNumArguments(function.get()); ++at) {
    InsumOutputType type;
    insumFunctionGetArgumentType(function.get(), at, &type);
    names.insert(concat("arg", at));
    wrapped.push_back(
        operands.emplace_back(load(arguments, concat("arg", at), type)).wrap());
  }
  for (size_t at = 0; at < count && arguments.check; ++at)
    if (!arguments.operands.count(*names.insert(concat("result", at)).first))
      fail("--check compares a function's results with files; give result", at,
           "=FILE");
  for (const auto &[name, source] : arguments.operands)
    if (!names.count(name))
      fail("the function has no operand '", name,
           "'; its arguments are arg0, arg1 and so on");

  auto emit = [&](const std::string &stage) {
    std::string text;
    require(insumFunctionEmit(function.get(), wrapped.data(), stage.c_str(),
                              appendText, &text));
    return text;
  };
  if (arguments.emit) {
    std::string text = emit(*arguments.emit);
    if (arguments.outputs.empty())
      std::cout << text;
    else
      require(insumFileWriteText(arguments.outputs.back().c_str(), text.data(),
                                 text.size()));
    return;
  }
  std::vector<InsumOutputType> types(count);
  require(insumFunctionInfer(function.get(), wrapped.data(), types.data()));
  std::vector<std::string> files = findFiles(arguments, count);
  std::vector<Dense> dense(count);
  std::vector<InsumArray> arrays(count);
  for (size_t at = 0; at < count; ++at) {
    const InsumOutputType &type = types[at];
    if (!files[at].empty())
      require(insumFileCheckWritable(files[at].c_str(), type.rank));
    // NaNs expose a cell that no kernel writes.
    if (type.modes == 0)
      arrays[at] = (dense[at] = Dense::allocate(
                        type.dtype, {type.shape, type.shape + type.rank}, 0xff))
                       .wrap();
  }
  if (arguments.explain)
    std::cout << emit("explain");
  std::vector<InsumSparse *> sparse(count);
  double seconds;
  require(insumFunctionRun(function.get(), wrapped.data(), arrays.data(),
                           sparse.data(), arguments.time ? &seconds : nullptr));
  std::vector<std::optional<Entries>> entries(count);
  for (size_t at = 0; at < count; ++at)
    if (sparse[at])
      entries[at].emplace(sparse[at]);

  for (size_t at = 0; at < count && arguments.check; ++at) {
    std::string name = concat("result", at);
    InsumOutputType &type = types[at];
    if (entries[at])
      std::copy_n(entries[at]->info.shape, type.rank, type.shape);
    Operand given = load(arguments, name, type);
    if (bool(given.sparse) != entries[at].has_value() ||
        (!given.sparse && given.dense.shape != dense[at].shape))
      fail("expected the file of ", name, " to be ",
           entries[at] ? "sparse"
                       : "dense, of shape " + formatShape(dense[at].shape));
    if (entries[at])
      checkResult(name, *entries[at], expect(given, type.dtype));
    else
      checkResult(name, dense[at], expect(given, type.dtype));
  }
  if (arguments.check)
    std::cout << "check: passed\n";
  if (arguments.time)
    std::cout << std::fixed << std::setprecision(4) << "run: " << seconds * 1e3
              << " ms\n";
  for (size_t at = 0; at < count; ++at) {
    InsumFileContents contents = {0, nullptr, {}, arrays[at]};
    if (files[at].empty() && (std::cout << "result" << at << ": "))
      entries[at] ? entries[at]->print(std::cout) : dense[at].print(std::cout);
    else if (entries[at])
      entries[at]->write(files[at]);
    else
      require(insumFileWrite(files[at].c_str(), &contents));
  }
}

} // namespace insum::run
