//===- insum-run.cpp - Compiles a statement and runs it on files ----------===//
//
// A client of the C API alone. Whatever can be refused cheaply is refused
// before any file is read, and the output file is written last.
//
//===----------------------------------------------------------------------===//

#include "Check.h"
#include "Entries.h"
#include "Operand.h"
#include "Support.h"
#include "insum-c/Files.h"
#include <algorithm>
#include <csignal>
#include <cstring>
#include <iomanip>
#include <iostream>

using namespace insum;
using namespace insum::run;

namespace {

/// A statement with its operands, the output first.
class Job {
public:
  explicit Job(const Arguments &arguments);
  void emit();
  void run();

private:
  void checkNames() const;
  /// The type that the output would have if it were left out.
  InsumDType promote() const;
  void makeConstant(size_t tensor);
  std::vector<InsumOperand> wrapOperands() const;
  void explain();
  void printTimes();

  const Arguments &arguments;
  std::shared_ptr<InsumStatement> statement;
  std::vector<std::string> names;
  std::vector<Operand> operands;
};

} // namespace

static void appendText(const char *text, size_t length, void *context) {
  static_cast<std::string *>(context)->append(text, length);
}

static void flushStandardOutput() {
  if (!std::cout.flush())
    fail("cannot write to standard output: ", std::strerror(errno));
}

/// Settles the target `auto`, and gives what the user should know of that.
static std::optional<std::string> chooseTarget(Arguments &arguments) {
  Options &options = arguments.statementOptions;
  if (options["target"] != "auto")
    return std::nullopt;
  options["target"] = "cuda";
  if (arguments.emit && options.count("arch"))
    return std::nullopt;
  const char *name, *arch;
  if (insumDescribeGpu(0, &name, &arch) == InsumSuccess)
    return concat("took the GPU: ", name, " (", arch, ")");
  std::string reason = insumGetLastError();
  if (arguments.emit == "nvgpu" || arguments.emit == "nvvm" ||
      arguments.emit == "ptx")
    fail("--emit=", *arguments.emit, " needs --arch or a GPU: ", reason);
  options["target"] = "cpu";
  return "took the CPU: " + reason;
}

Job::Job(const Arguments &arguments) : arguments(arguments) {
  InsumStatement *handle;
  require(insumStatementCreate(arguments.statement->c_str(),
                               wrap(arguments.statementOptions).data(),
                               arguments.statementOptions.size(), &handle));
  statement.reset(handle, insumStatementDestroy);
  for (size_t at = 0; at < insumStatementGetNumTensors(handle); ++at)
    names.emplace_back(insumStatementGetTensorName(handle, at));
  checkNames();
  if (arguments.output && !arguments.emit)
    require(insumFileCheckWritable(arguments.output->c_str(),
                                   insumStatementGetTensorRank(handle, 0)));
  operands.resize(names.size());
  for (size_t tensor = 1; tensor < names.size(); ++tensor)
    operands[tensor] = loadInput(arguments, names[tensor],
                                 insumStatementGetTensorRank(handle, tensor));
  if (arguments.operands.count(names[0]))
    operands[0] = loadOutput(arguments, names[0],
                             insumStatementGetTensorRank(handle, 0), promote());
  for (size_t tensor = 0; tensor < names.size(); ++tensor)
    if (arguments.constants.count(names[tensor]))
      makeConstant(tensor);
}

InsumDType Job::promote() const {
  std::vector<InsumDType> dtypes;
  std::vector<int32_t> modes;
  for (const Operand &operand : operands) {
    InsumSparseInfo info = {};
    info.dtype = operand.dense.dtype;
    if (operand.sparse)
      insumSparseDescribe(operand.sparse.get(), &info);
    dtypes.push_back(info.dtype);
    modes.push_back(info.modes);
  }
  InsumOutputType type;
  require(insumStatementPredict(statement.get(), dtypes.data(), modes.data(),
                                &type));
  return type.dtype;
}

void Job::makeConstant(size_t tensor) {
  if (operands[tensor].kind == InsumOperandSparse)
    fail("the constant '", names[tensor], "' must be dense");
  InsumArray values = operands[tensor].dense.wrap();
  InsumStatement *handle;
  require(insumStatementWithConstant(statement.get(), names[tensor].c_str(),
                                     &values, nullptr, &handle));
  statement.reset(handle, insumStatementDestroy);
  operands[tensor] = {};
}

void Job::checkNames() const {
  for (const auto &[name, source] : arguments.operands)
    if (std::find(names.begin(), names.end(), name) == names.end())
      fail("the statement does not use the operand '", name, "'");
  for (size_t at = 1; at < names.size(); ++at)
    if (!arguments.operands.count(names[at]))
      fail("the operand '", names[at], "' is missing; give it as ", names[at],
           "=FILE");
  for (const std::string &name : arguments.constants)
    if (name == names[0] || !arguments.operands.count(name))
      fail("--constant names '", name, "', which is not an input");
  for (const auto &[name, options] : arguments.operandOptions)
    if (!arguments.operands.count(name))
      fail("--", options.begin()->first, " names '", name,
           "', which is not an operand");
}

std::vector<InsumOperand> Job::wrapOperands() const {
  std::vector<InsumOperand> wrapped;
  wrapped.reserve(operands.size());
  for (const Operand &operand : operands)
    wrapped.push_back(operand.wrap());
  return wrapped;
}

void Job::emit() {
  std::string text;
  require(insumStatementEmit(statement.get(), wrapOperands().data(),
                             arguments.emit->c_str(), appendText, &text));
  if (arguments.output)
    require(insumFileWriteText(arguments.output->c_str(), text.data(),
                               text.size()));
  else
    std::cout << text;
}

void Job::explain() {
  std::string text;
  require(insumStatementExplain(statement.get(), wrapOperands().data(),
                                appendText, &text));
  std::cout << text << std::flush;
}

void Job::printTimes() {
  // Taken first, so that they are the costs of one call.
  InsumCosts costs;
  insumStatementGetCosts(statement.get(), &costs);
  double seconds;
  require(insumStatementTime(statement.get(), wrapOperands().data(), &seconds));
  std::cout << std::fixed << std::setprecision(4)
            << "compile: " << costs.compileSeconds * 1e3 << " ms\n"
            << "plan: " << costs.planSeconds * 1e3 << " ms\n"
            << "run: " << seconds * 1e3 << " ms\n";
}

static bool isNumPy(const std::string &path) {
  return hasEnding(path, ".npy") || hasEnding(path, ".npy.gz");
}

void Job::run() {
  InsumOutputType type;
  require(insumStatementInfer(statement.get(), wrapOperands().data(), &type));
  Shape shape(type.shape, type.shape + type.rank);
  if (type.modes > 0 && arguments.output && isNumPy(*arguments.output))
    fail("'", names[0],
         "' is sparse, so write it to .mtx or .tns, or give --result=dense");
  // It is a run that tunes.
  bool tunes = arguments.statementOptions.count("tune");
  if (arguments.explain && !tunes)
    explain();

  // The reference goes first, since the run changes the output.
  Expected expected;
  if (arguments.check) {
    expected = {Dense::allocate(getWideType(type.dtype), shape),
                Dense::allocate(InsumF64, shape)};
    require(insumStatementEvaluateAs(
        statement.get(), wrapOperands().data(), expected.values.dtype,
        expected.values.memory.get(),
        static_cast<double *>(expected.tolerances.memory.get())));
  }
  std::optional<Entries> entries;
  if (type.modes > 0) {
    InsumSparse *sparse;
    require(insumStatementRunSparse(statement.get(), wrapOperands().data(),
                                    type.dtype, nullptr, &sparse));
    entries.emplace(sparse);
  } else {
    // NaNs expose a cell that the kernel does not write.
    if (operands[0].kind == InsumOperandAbsent)
      operands[0] = {InsumOperandFresh,
                     Dense::allocate(type.dtype, shape, 0xff)};
    require(insumStatementRun(statement.get(), wrapOperands().data(), nullptr));
  }
  const Dense &result = operands[0].dense;
  if (arguments.explain && tunes)
    explain();

  if (arguments.check) {
    checkResult(names[0], entries ? entries->toDense() : result, expected);
    std::cout << "check: passed\n";
  }
  if (arguments.time)
    printTimes();
  if (!arguments.output) {
    std::cout << names[0] << ": ";
    return entries ? entries->print(std::cout) : result.print(std::cout);
  }
  flushStandardOutput();
  if (entries)
    return entries->write(*arguments.output);
  InsumFileContents contents = {0, nullptr, {}, result.wrap()};
  require(insumFileWrite(arguments.output->c_str(), &contents));
}

static void runCommand(Arguments arguments) {
  if (arguments.help) {
    std::cout << kHelp;
  } else if (arguments.version) {
    std::cout << "insum-run " << insumGetVersion() << '\n';
  } else {
    std::optional<std::string> choice = chooseTarget(arguments);
    Job job(arguments);
    arguments.emit ? job.emit() : job.run();
    flushStandardOutput();
    // Said last, so that a failure has one message.
    if (choice)
      std::cerr << "insum-run: " << *choice << '\n';
  }
  flushStandardOutput();
}

int main(int argc, char **argv) {
  // A closed pipe and a limit on file sizes are errors to report.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    runCommand(Arguments::parse({argv + std::min(argc, 1), argv + argc}));
    return 0;
  } catch (const std::bad_alloc &) {
    std::cerr << "insum-run: error: out of memory\n";
  } catch (const std::exception &error) {
    std::cerr << "insum-run: error: " << error.what() << '\n';
  }
  return 1;
}
