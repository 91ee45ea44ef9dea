//===- Arguments.cpp - The command line of insum-run ----------------------===//

#include "Arguments.h"
#include "Support.h"
#include <algorithm>
#include <tuple>

namespace insum::run {

const char *const kHelp =
    R"(usage: insum-run STATEMENT NAME=OPERAND... [FLAG...]
       insum-run FILE.mlir arg0=OPERAND... [--function=NAME] [FLAG...]

Compiles a sparse einsum, or several parted by ';', and runs it on the CPU or a
GPU. Or it runs a function of an MLIR file, whose results are result0 and so on.

  insum-run 'C[i,n] = A[i,k] * B[k,n]' A=graph.mtx.gz B=features.npy -o C.npy

Operands. The output may have one too, as its starting contents.
  FILE                    .mtx, .tns, .npy, .smtx or an edge list (.csv, .tsv,
                          .txt, .edges, .edgelist, .cites), perhaps compressed
                          or in a .tar or .zip; or SciPy's sparse .npz
  random:2708x128[:f16]   values in [-1, 1), the same on every run
  zeros:3x4[:f16]         gives an indirect output its shape
  2.5, 1-2j               a scalar

Compiling
  --target=TARGET         auto (the GPU if there is one), cpu, cuda or sim
  --arch=ARCH             sm_80 or later, such as sm_86 or sm_90a
  --format NAME=FORMAT    auto, coo, group:8, block:32x32, 2:4 or dense
  --precision=MODE        exact (the default) or fast, which allows TF32, the
                          instructions for fp8, and zero fill
  --deterministic         give the same bits on every run
  --padding=-1            an index value of -1 means "no term"
  --constant=NAME         compile this operand's values into the kernel
  --unique=NAME           promise that this index tensor repeats no value
  --schedule=ATTRIBUTE    an #insum.schedule to use instead of the chosen one
  --tune[=SECONDS]        search for the fastest schedule, by default for 10 s
  --seed=NUMBER           the simulator's order of blocks and warps

Reading. With NAME=, a flag is for that operand alone.
  --format=[NAME=]ENDING  such as mtx or csv, for a pipe or any other name; or
                          table, for dense rows of numbers
  --member=[NAME=]FILE    the file to read in an archive that has several
  --dtype=[NAME=]TYPE     f32, f64, f16, bf16, i32, i64, c64 or c128: the type
                          of values from text (by default i64, f64 or c128), and
                          of random: and zeros: (by default f32)
  --shape=[NAME=]4x5      the shape of a .tns file or an edge list
  --index-base=[NAME=]0|1 their first coordinate
  --header=[NAME=]BOOL    true or false: whether there is a header
  --names=[NAME=]BOOL     whether an edge list's nodes have names
  --columns=[NAME=]1,2,4  its columns of source, target and perhaps weight, or
                          those of a table, such as 2-9
  --decimal=[NAME=]MARK   point (the default) or comma

Results
  -o FILE                 write the result: .npy, .mtx, .tns, .csv, .tsv or .txt,
                          perhaps with .gz
  -o NAME=FILE            write this left side; repeat it for several
  --write-names=FILE      write the names of the nodes, one on each line
  --result=KIND           auto (the default), dense or sparse
  --check                 compare the result with the reference evaluator
  --time                  give the times to compile, to plan and to run
  --explain               describe the formats and the schedule
  --emit=STAGE            print the code at insum, linalg, vector, nvgpu, nvvm
                          or ptx, and run nothing; with --arch it needs no GPU
  --help, --version

The exit status is 0, or 1 after one message. A failure leaves an existing
output file as it was.
)";

std::vector<InsumOption> wrap(const Options &options) {
  std::vector<InsumOption> wrapped;
  for (const auto &[name, value] : options)
    wrapped.push_back({name.c_str(), value.c_str()});
  return wrapped;
}

static bool isAnyOf(const std::string &word,
                    std::initializer_list<const char *> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

static void requireAnyOf(const std::string &flag, const std::string &value,
                         std::initializer_list<const char *> choices) {
  if (isAnyOf(value, choices))
    return;
  std::string list;
  for (const char *const &choice : choices)
    list += concat(list.empty()                   ? ""
                   : &choice + 1 == choices.end() ? " or "
                                                  : ", ",
                   choice);
  fail(flag, " must be ", list, ", not '", value, "'");
}

/// Cuts `NAME=VALUE` in two.
static std::pair<std::string, std::optional<std::string>>
splitAtEquals(const std::string &word) {
  size_t equals = word.find('=');
  if (equals == std::string::npos)
    return {word, std::nullopt};
  return {word.substr(0, equals), word.substr(equals + 1)};
}

static void addOperand(Arguments &arguments, const std::string &word) {
  auto [name, source] = splitAtEquals(word);
  if (name.empty() || !source || source->empty())
    fail("expected an operand such as A=graph.mtx but found '", word, "'",
         arguments.operands.empty() ? "; a statement with spaces needs quotes"
                                    : "");
  if (!arguments.operands.emplace(name, *source).second)
    fail("the operand '", name, "' is given twice");
}

/// Sets a flag that has no value, if it is one.
static bool setSwitch(Arguments &arguments, const std::string &flag) {
  if (flag == "--check")
    arguments.check = true;
  else if (flag == "--time")
    arguments.time = true;
  else if (flag == "--explain")
    arguments.explain = true;
  else if (flag == "--deterministic")
    arguments.statementOptions["deterministic"] = "true";
  else if (flag == "--help" || flag == "-h")
    arguments.help = true;
  else if (flag == "--version")
    arguments.version = true;
  else
    return false;
  return true;
}

/// Whether a value of --format says how to store a tensor, and not to read it.
static bool isStorage(const std::string &format) {
  return format.find_first_of(":,") != format.npos ||
         isAnyOf(format, {"auto", "coo", "dense", "group", "block"});
}

/// Sets any other flag. The library checks the values that only it uses.
template <typename GetValue>
static void setFlag(Arguments &arguments, const std::string &flag,
                    GetValue getValue) {
  if (flag == "-o") {
    arguments.outputs.push_back(getValue());
  } else if (flag == "--emit") {
    arguments.emit = getValue();
    requireAnyOf(flag, *arguments.emit,
                 {"insum", "linalg", "vector", "nvgpu", "nvvm", "ptx"});
  } else if (flag == "--constant") {
    arguments.constants.insert(getValue());
  } else if (flag == "--unique") {
    arguments.statementOptions["unique." + getValue()] = "true";
  } else if (flag == "--write-names") {
    arguments.namesFile = getValue();
  } else if (auto [name, format] =
                 splitAtEquals(flag == "--format" ? getValue() : "");
             flag == "--format" && isStorage(format.value_or(name))) {
    if (!format)
      fail("--format needs an operand and its format, such as A=group:8, not '",
           name, "'");
    arguments.statementOptions["format." + name] = *format;
  } else if (isAnyOf(flag,
                     {"--target", "--arch", "--precision", "--padding",
                      "--schedule", "--seed", "--result", "--function"})) {
    arguments.statementOptions[flag.substr(2)] = getValue();
  } else if (isAnyOf(flag, {"--dtype", "--shape", "--index-base", "--header",
                            "--columns", "--decimal", "--format", "--member",
                            "--names"})) {
    auto [first, second] = splitAtEquals(getValue());
    std::string value = second.value_or(first);
    if (flag == "--dtype")
      requireAnyOf(flag, value,
                   {"f32", "f64", "f16", "bf16", "i32", "i64", "c64", "c128"});
    Options &options =
        second ? arguments.operandOptions[first] : arguments.fileOptions;
    options[flag.substr(2)] = value;
  } else {
    fail("unknown flag '", flag, "'; --help lists the flags");
  }
}

Arguments Arguments::parse(const std::vector<std::string> &words) {
  Arguments arguments;
  for (size_t next = 0; next < words.size();) {
    const std::string &word = words[next++];
    if (word.rfind('-', 0) != 0) {
      if (arguments.statement)
        addOperand(arguments, word);
      else
        arguments.statement = word;
      continue;
    }
    std::string flag;
    std::optional<std::string> value;
    std::tie(flag, value) = splitAtEquals(word);
    if (flag == "--tune") {
      if (!value && next < words.size() &&
          std::isdigit(uint8_t(words[next][0])))
        value = words[next++];
      arguments.statementOptions["tune"] = value.value_or("true");
      continue;
    }
    if (setSwitch(arguments, flag)) {
      if (value)
        fail(flag, " takes no value");
      continue;
    }
    setFlag(arguments, flag, [&] {
      if (!value && next < words.size() && words[next].rfind("--", 0) != 0)
        value = words[next++];
      if (!value || value->empty())
        fail(flag, " needs a value");
      return *value;
    });
  }

  if (!arguments.statement && !arguments.help && !arguments.version)
    fail("no statement is given; --help shows an example");
  if (arguments.emit &&
      (arguments.check || arguments.time || arguments.explain))
    fail("--emit runs nothing, so it cannot go with ",
         arguments.check  ? "--check"
         : arguments.time ? "--time"
                          : "--explain");
  return arguments;
}

} // namespace insum::run
