//===- Options.cpp - What a caller may ask of a statement -----------------===//

#include "Options.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "llvm/ADT/StringExtras.h"
#include <charconv>

namespace insum {

void Options::set(std::string_view name, std::string_view value) {
  auto choose = [&](std::initializer_list<std::string_view> choices) {
    std::string list;
    for (std::string_view choice : choices) {
      if (choice == value)
        return value;
      list += concat(list.empty() ? "" : ", ", choice);
    }
    fail("unknown ", name, " '", value, "', expected ",
         choices.size() > 1 ? "one of " : "", list);
  };
  constexpr std::string_view kFormat = "format.", kUnique = "unique.";
  if (name == "target") {
    target = choose({"auto", "cpu", "cuda", "sim"});
  } else if (name == "arch") {
    arch = Target::lookUpGpu(value);
  } else if (name == "precision") {
    fast = choose({"exact", "fast"}) == "fast";
  } else if (name == "deterministic") {
    deterministic = choose({"true", "false"}) == "true";
  } else if (name == "padding") {
    padded = !choose({"-1"}).empty();
  } else if (name == "out_dtype") {
    outputType = parseDType(
        choose({"f16", "bf16", "f32", "f64", "i32", "i64", "c64", "c128"}));
  } else if (name == "result") {
    if (choose({"auto", "dense", "sparse", "values"}) != "auto")
      sparseResult = value != "dense";
    returnsValues = value == "values";
  } else if (name == "outputs") {
    outputs.clear();
    for (llvm::StringRef each : llvm::split(value, ','))
      outputs.push_back(each.trim().str());
  } else if (name == "schedule") {
    schedule = value;
  } else if (name == "tune") {
    constexpr double kUsual = 10, kLongest = 86400;
    auto [end, error] = std::from_chars(value.begin(), value.end(), tuning);
    if (value == "true" || value == "false")
      tuning = value == "true" ? kUsual : 0;
    else if (error != std::errc() || end != value.end() ||
             !(tuning >= 0 && tuning <= kLongest))
      fail("expected tune to be true, false or from 0 to ", kLongest,
           " seconds, found '", value, "'");
  } else if (name == "seed") {
    auto [end, error] = std::from_chars(value.begin(), value.end(), seed);
    if (error != std::errc() || end != value.end())
      fail("expected a seed that is a whole number from 0, found '", value,
           "'");
  } else if (name.substr(0, kFormat.size()) == kFormat) {
    formats[std::string(name.substr(kFormat.size()))] = Format::parse(value);
  } else if (name.substr(0, kUnique.size()) == kUnique) {
    if (choose({"true", "false"}) == "true")
      unique.emplace(name.substr(kUnique.size()));
  } else {
    fail("unknown option '", name, "'");
  }
}

void Options::check(const Program &program) const {
  if (tuning > 0 && !schedule.empty())
    fail("tune searches for a schedule, so it cannot go with one");
  if (returnsValues && program.numOutputs > 1)
    fail("result=values is for a program with one output");
  for (const auto &[name, format] : formats)
    if (program.findOperand(name) < 0)
      fail("there is a format for '", name,
           "', which the statement does not have");
  for (const std::string &name : unique)
    if (!program.isIndexTensor(program.findOperand(name)))
      fail("'", name,
           "' is said to be unique, but it is not an index tensor of the "
           "statement");
  for (const auto &[name, constant] : constants)
    if (!program.isInput(program.findOperand(name)))
      fail("there is a constant for '", name,
           "', which is not an input of the statement");
}

Machine Options::getMachine(int device) const {
  if (device != kHost && (target == "cpu" || target == "sim"))
    fail("the target ", target,
         " needs operands on the host, and these are on "
         "GPU ",
         device);
  if (target == "sim")
    return {arch ? *arch : Target::lookUp("sm_90a"), /*simulated=*/true};
  if (device == kHost && target != "cuda")
    return {Target::lookUp("cpu")};
  const Target &own = cuda::getGpu(cuda::chooseGpu(device)).target;
  return {arch && arch->name != own.name ? *arch : own};
}

} // namespace insum
