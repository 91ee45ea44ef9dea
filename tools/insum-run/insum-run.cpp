//===- insum-run.cpp - Compiles a statement and runs it on files ----------===//
//
// A client of the C API alone. Whatever can be refused cheaply is refused
// before any file is read, and the output files are written last.
//
//===----------------------------------------------------------------------===//

#include "Check.h"
#include "Entries.h"
#include "Module.h"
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

/// A statement with its operands, the outputs first.
class Job {
public:
  explicit Job(const Arguments &arguments);
  void emit();
  void run();

private:
  void create(const Options &options);
  void chooseOutputs();
  void checkNames() const;
  void findNodeNames();
  /// The type that each output would have if it were left out.
  std::vector<InsumOutputType> predict() const;
  void makeConstant(size_t tensor);
  std::vector<InsumOperand> wrapOperands() const;
  void explain();
  void printTimes();
  Expected evaluate(size_t output, const InsumOutputType &type) const;

  const Arguments &arguments;
  std::shared_ptr<InsumStatement> statement;
  std::vector<std::string> names;
  std::vector<Operand> operands;
  std::string nodeNames;
  size_t numOutputs = 0;
  /// For each output, or for none. With --emit, the file that takes the code.
  std::vector<std::string> files;
};

} // namespace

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

void Job::create(const Options &options) {
  InsumStatement *handle;
  require(insumStatementCreate(arguments.statement->c_str(),
                               wrap(options).data(), options.size(), &handle));
  statement.reset(handle, insumStatementDestroy);
  numOutputs = insumStatementGetNumOutputs(handle);
  names.clear();
  for (size_t at = 0; at < insumStatementGetNumTensors(handle); ++at)
    names.emplace_back(insumStatementGetTensorName(handle, at));
}

/// A file's name may have a `=` too, which is a name only of a left side.
void Job::chooseOutputs() {
  create({});
  Options options = arguments.statementOptions;
  std::optional<std::string> plain;
  for (const std::string &word : arguments.outputs) {
    size_t end = word.find_first_of("=/.");
    std::string name = word.substr(0, end);
    if (end == std::string::npos || word[end] != '=' ||
        (insumStatementIsPolynomial(statement.get()) && name != names[0])) {
      plain = word;
      continue;
    }
    options["outputs"] += (files.empty() ? "" : ",") + name;
    files.push_back(word.substr(end + 1));
    if (std::count(files.begin(), files.end(), files.back()) > 1)
      fail("-o names the file '", files.back(), "' twice");
  }
  if (plain && !files.empty() && !arguments.emit)
    fail("-o ", *plain, " needs the name of a left side, as the others have");
  if (plain || arguments.emit)
    files.assign(plain.has_value(), plain.value_or(""));
  create(options);
}

Job::Job(const Arguments &arguments) : arguments(arguments) {
  chooseOutputs();
  checkNames();
  auto getRank = [&](size_t tensor) {
    return insumStatementGetTensorRank(statement.get(), tensor);
  };
  for (size_t output = 0; output < files.size() && !arguments.emit; ++output)
    require(insumFileCheckWritable(files[output].c_str(), getRank(output)));
  operands.resize(names.size());
  for (size_t tensor = numOutputs; tensor < names.size(); ++tensor)
    operands[tensor] = loadInput(arguments, names[tensor], getRank(tensor));
  for (size_t output = 0; output < numOutputs; ++output)
    if (arguments.operands.count(names[output]))
      operands[output] = loadOutput(arguments, names[output], getRank(output),
                                    predict()[output].dtype);
  for (size_t tensor = 0; tensor < names.size(); ++tensor)
    if (arguments.constants.count(names[tensor]))
      makeConstant(tensor);
  findNodeNames();
}

/// Each file numbers its own names, so two must agree to be used together.
void Job::findNodeNames() {
  size_t first = 0;
  for (size_t tensor = 0; tensor < names.size(); ++tensor) {
    std::string own = std::move(operands[tensor].names);
    if (nodeNames.empty())
      first = tensor, nodeNames = std::move(own);
    else if (!own.empty() && own != nodeNames)
      fail("'", names[first], "' and '", names[tensor],
           "' name other nodes, or in another order, so their rows would not "
           "match");
  }
  if (arguments.namesFile && nodeNames.empty())
    fail("--write-names needs an edge list whose nodes have names");
}

std::vector<InsumOutputType> Job::predict() const {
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
  std::vector<InsumOutputType> types(numOutputs);
  require(insumStatementPredict(statement.get(), dtypes.data(), modes.data(),
                                types.data()));
  return types;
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
  for (size_t at = numOutputs; at < names.size(); ++at)
    if (!arguments.operands.count(names[at]))
      fail("the operand '", names[at], "' is missing; give it as ", names[at],
           "=FILE");
  for (const std::string &name : arguments.constants)
    if (std::find(names.begin() + numOutputs, names.end(), name) == names.end())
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
  if (!files.empty())
    require(insumFileWriteText(files[0].c_str(), text.data(), text.size()));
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

Expected Job::evaluate(size_t output, const InsumOutputType &type) const {
  if (type.modes > 0) {
    InsumSparse *values, *tolerances;
    require(insumStatementEvaluateSparse(statement.get(), wrapOperands().data(),
                                         output, &values, &tolerances));
    Entries entries(values);
    return {entries.values, Entries(tolerances).values, entries};
  }
  Shape shape(type.shape, type.shape + type.rank);
  Expected expected = {Dense::allocate(getWideType(type.dtype), shape),
                       Dense::allocate(InsumF64, shape)};
  require(insumStatementEvaluateOutput(
      statement.get(), wrapOperands().data(), output, expected.values.dtype,
      expected.values.memory.get(),
      static_cast<double *>(expected.tolerances.memory.get())));
  return expected;
}

void Job::run() {
  std::vector<InsumOutputType> types(numOutputs);
  require(insumStatementInfer(statement.get(), wrapOperands().data(),
                              types.data()));
  for (size_t output = 0; output < files.size(); ++output)
    if (types[output].modes > 0 && isNumPy(files[output]))
      fail("'", names[output],
           "' is sparse, so write it to .mtx or .tns, or give --result=dense");
  // It is a run that tunes.
  bool tunes = arguments.statementOptions.count("tune");
  if (arguments.explain && !tunes)
    explain();

  // The reference goes first, since the run changes the outputs.
  std::vector<Expected> expected;
  for (size_t output = 0; output < numOutputs && arguments.check; ++output)
    expected.push_back(evaluate(output, types[output]));
  std::vector<InsumDType> dtypes;
  for (const InsumOutputType &type : types) {
    // NaNs expose a cell that the kernel does not write.
    if (Operand &output = operands[dtypes.size()];
        type.modes == 0 && output.kind == InsumOperandAbsent)
      output = {InsumOperandFresh,
                Dense::allocate(type.dtype,
                                {type.shape, type.shape + type.rank}, 0xff)};
    dtypes.push_back(type.dtype);
  }
  std::vector<InsumSparse *> sparse(numOutputs);
  require(insumStatementRunAll(statement.get(), wrapOperands().data(),
                               dtypes.data(), nullptr, sparse.data(), nullptr));
  std::vector<std::optional<Entries>> entries(numOutputs);
  for (size_t output = 0; output < numOutputs; ++output)
    if (sparse[output])
      entries[output].emplace(sparse[output]);
  if (arguments.explain && tunes)
    explain();

  for (size_t output = 0; output < expected.size(); ++output)
    if (entries[output])
      checkResult(names[output], *entries[output], expected[output]);
    else
      checkResult(names[output], operands[output].dense, expected[output]);
  if (arguments.check)
    std::cout << "check: passed\n";
  if (arguments.time)
    printTimes();
  if (arguments.namesFile)
    require(insumFileWriteText(arguments.namesFile->c_str(), nodeNames.data(),
                               nodeNames.size()));
  if (files.empty()) {
    std::cout << names[0] << ": ";
    return entries[0] ? entries[0]->print(std::cout)
                      : operands[0].dense.print(std::cout);
  }
  flushStandardOutput();
  for (size_t output = 0; output < numOutputs; ++output) {
    if (const std::optional<Entries> &own = entries[output]) {
      own->write(files[output]);
      continue;
    }
    InsumFileContents contents = {
        0, nullptr, {}, operands[output].dense.wrap()};
    require(insumFileWrite(files[output].c_str(), &contents));
  }
}

static void runCommand(Arguments arguments) {
  if (arguments.help) {
    std::cout << kHelp;
  } else if (arguments.version) {
    std::cout << "insum-run " << insumGetVersion() << '\n';
  } else {
    std::optional<std::string> choice = chooseTarget(arguments);
    if (isModule(*arguments.statement)) {
      runModule(arguments);
    } else {
      Job job(arguments);
      arguments.emit ? job.emit() : job.run();
    }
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
