//===- Text.h - Lines, fields and numbers as people save them -------------===//

#ifndef INSUM_LIB_IO_TEXT_H
#define INSUM_LIB_IO_TEXT_H

#include "InputFile.h"
#include "insum/Support/Array.h"

namespace insum::files {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

struct Line {
  /// Without its end.
  std::string text;
  int64_t number;
};

/// Gives the first lines of a file one by one, and the rest in blocks.
class TextFile {
public:
  explicit TextFile(ByteSource &input);

  /// The next line that is not blank.
  std::optional<Line> readLine();
  /// The next line that is neither blank nor a comment.
  std::optional<Line> readContent();
  /// Whole lines, each with its end, or nothing after the last. A line past the
  /// limit on length comes alone, cut short and without an end.
  std::string readBlock();

  /// How many lines `readLine` has passed.
  int64_t getLinesRead() const { return linesRead; }

  template <typename... Parts>
  [[noreturn]] void refuse(int64_t line, const Parts &...parts) const {
    fail(input.name, ":", line, ": ", parts...);
  }
  /// Refuses a block that holds a line past the limit.
  void checkLength(std::string_view block, int64_t line) const;

private:
  ByteSource &input;
  /// `readLine` has not yet used this block from `position` on.
  std::string current;
  size_t position = 0;
  /// What followed the last whole line.
  std::string rest;
  int64_t linesRead = 0;
};

inline bool isBlank(char c) { return c == ' ' || c == '\t'; }
inline bool isLineEnd(char c) { return c == '\n' || c == '\r'; }
/// Steps over the LF, CR or CRLF at `end`, which is in a string.
inline const char *skipLineEnd(const char *end) {
  return end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
}

/// Drops the blanks at both ends.
std::string_view trim(std::string_view text);

using Fields = std::vector<std::string_view>;

/// Cuts a line at each `separator`, or at runs of blanks if that is a space.
/// Drops the blanks and quotes round a field, empty fields at the end, and a
/// comment.
void splitFields(std::string_view line, char separator, Fields &fields);
Fields splitFields(std::string_view line, char separator = ' ');

/// Whether a comment has no blank after its mark and `count` fields, as an edge
/// from a node such as #python has.
bool mayBeEdge(std::string_view comment, char separator, size_t count);
constexpr const char *kMayBeEdge =
    " may be a comment or an edge; put a blank after a comment's mark, or a "
    "name in quotes";

/// What parts the fields of a line: a space stands for any blanks.
char findSeparator(std::string_view line, char point);

std::string toLower(std::string_view text);

/// Takes C's and Fortran's spellings. What overflows f64 is an infinity.
std::optional<double> parseReal(std::string_view text, char point = '.');
/// Also takes a whole number that is spelled as a real, such as 1.0e+05.
std::optional<int64_t> parseInteger(std::string_view text, char point = '.');
/// Such as "4x5".
std::optional<Shape> parseShape(std::string_view text);

} // namespace insum::files

#endif // INSUM_LIB_IO_TEXT_H
