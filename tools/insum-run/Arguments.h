//===- Arguments.h - The command line of insum-run ------------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_ARGUMENTS_H
#define INSUM_TOOLS_INSUM_RUN_ARGUMENTS_H

#include "insum-c/Insum.h"
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace insum::run {

/// Options of the library, by name.
using Options = std::map<std::string, std::string>;

/// Valid while `options` is.
std::vector<InsumOption> wrap(const Options &options);

struct Arguments {
  std::optional<std::string> statement;
  /// What follows each `NAME=`.
  std::map<std::string, std::string> operands;
  std::set<std::string> constants;
  Options statementOptions = {{"target", "auto"}};
  /// How to read every file, and the files of some operands.
  Options fileOptions;
  std::map<std::string, Options> operandOptions;

  /// What follows each -o.
  std::vector<std::string> outputs;
  std::optional<std::string> emit, namesFile;
  bool check = false, time = false, explain = false;
  bool help = false, version = false;

  /// Throws on what no statement could make right.
  static Arguments parse(const std::vector<std::string> &words);
};

extern const char *const kHelp;

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_ARGUMENTS_H
