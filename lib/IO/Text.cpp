//===- Text.cpp - Lines, fields and numbers as people save them -----------===//

#include "Text.h"
#include "Formats.h"
#include <algorithm>
#include <charconv>
#include <cmath>
#include <fast_float/fast_float.h>

namespace insum::files {

static constexpr size_t kBlockBytes = 1 << 19;
static constexpr size_t kMaxLineBytes = 1 << 20;
static constexpr size_t npos = std::string_view::npos;

TextFile::TextFile(ByteSource &input) : input(input), rest(3, '\0') {
  rest.resize(input.read(rest.data(), rest.size()));
  if (rest == kByteOrderMark)
    rest.clear();
  if (rest.rfind("\xff\xfe", 0) == 0 || rest.rfind("\xfe\xff", 0) == 0)
    refuse(1, "the text is UTF-16; save it as UTF-8");
}

std::string TextFile::readBlock() {
  std::string block = current.substr(position);
  current.clear();
  position = 0;
  if (!block.empty())
    return block;

  block.swap(rest);
  while (true) {
    size_t old = block.size();
    block.resize(old + kBlockBytes);
    block.resize(old + input.read(block.data() + old, kBlockBytes));
    // Later lines are shorter than what was just read.
    if (std::find_if(block.begin(), block.end(), isLineEnd) - block.begin() >
        kMaxLineBytes)
      return block.substr(0, kMaxLineBytes);
    if (block.size() < old + kBlockBytes) {
      if (!block.empty() && !isLineEnd(block.back()))
        block += '\n';
      return block;
    }
    // A CR in the last byte may be the first half of a CRLF.
    size_t end =
        block.find_last_of("\r\n", block.size() - 1 - (block.back() == '\r'));
    if (end != npos) {
      rest = block.substr(end + 1);
      block.resize(end + 1);
      return block;
    }
  }
}

void TextFile::checkLength(std::string_view block, int64_t line) const {
  if (!isLineEnd(block.back()))
    refuse(line, "the line is longer than the limit of ", kMaxLineBytes,
           " bytes");
}

std::optional<Line> TextFile::readLine() {
  while (true) {
    if (position == current.size()) {
      current = readBlock();
      if (current.empty())
        return std::nullopt;
      checkLength(current, linesRead + 1);
    }
    const char *first = current.data() + position;
    while (isBlank(*first))
      ++first;
    const char *start = current.data() + position, *end = first;
    while (!isLineEnd(*end))
      ++end;
    position = skipLineEnd(end) - current.data();
    ++linesRead;
    if (first != end)
      return Line{{start, end}, linesRead};
  }
}

std::optional<Line> TextFile::readContent() {
  std::optional<Line> line = readLine();
  while (line && splitFields(line->text).empty())
    line = readLine();
  return line;
}

std::string_view trim(std::string_view text) {
  while (!text.empty() && isBlank(text.front()))
    text.remove_prefix(1);
  while (!text.empty() && isBlank(text.back()))
    text.remove_suffix(1);
  return text;
}

/// A spreadsheet's error cell is a field, whose loss would go unseen.
static bool startsComment(std::string_view text) {
  if (text[0] != '#')
    return text[0] == '%';
  for (std::string_view error :
       {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})
    if (text.substr(0, error.size()) == error)
      return false;
  return true;
}

void splitFields(std::string_view line, char separator, Fields &fields) {
  fields.clear();
  auto ends = [&](char c) {
    return separator == ' ' ? isBlank(c) : c == separator;
  };
  for (size_t at = 0; at < line.size(); ++at) {
    while (at < line.size() && isBlank(line[at]) &&
           (separator == ' ' || line[at] != separator))
      ++at;
    // Later in a table's row, a cell may start with anything.
    if (at == line.size() || (startsComment(line.substr(at)) &&
                              (fields.empty() || separator == ' ')))
      break;
    size_t start = at;
    for (bool quoted = false; at < line.size() && (quoted || !ends(line[at]));
         ++at)
      quoted ^= line[at] == '"' && line[start] == '"';
    std::string_view field = trim(line.substr(start, at - start));
    if (field.size() >= 2 && field.front() == '"' && field.back() == '"')
      field = trim(field.substr(1, field.size() - 2));
    fields.push_back(field);
  }
  while (!fields.empty() && fields.back().empty())
    fields.pop_back();
}

Fields splitFields(std::string_view line, char separator) {
  Fields fields;
  splitFields(line, separator, fields);
  return fields;
}

bool mayBeEdge(std::string_view comment, char separator, size_t count) {
  comment = trim(comment);
  return comment.size() > 1 && startsComment(comment) && !isBlank(comment[1]) &&
         splitFields(comment.substr(1), separator).size() == count;
}

char findSeparator(std::string_view line, char point) {
  for (char separator : {';', '\t', ',', '|'}) {
    if (separator == point || splitFields(line, separator).size() < 2 ||
        (separator == '\t' && line.find(",\t") != std::string_view::npos))
      continue;
    return separator;
  }
  return ' ';
}

std::string toLower(std::string_view text) {
  std::string lower(text);
  for (char &c : lower)
    if (c >= 'A' && c <= 'Z')
      c += 'a' - 'A';
  return lower;
}

static std::string_view dropPlus(std::string_view text) {
  return text.substr(text.size() > 1 && text[0] == '+' && text[1] != '-');
}

std::optional<double> parseReal(std::string_view text, char point) {
  double value = 0;
  auto parse = [&](std::string_view text) {
    auto [end, status] = fast_float::from_chars_advanced(
        text.data(), text.data() + text.size(), value,
        fast_float::parse_options(fast_float::chars_format::general, point));
    return status == std::errc::invalid_argument ? 0 : end - text.data();
  };
  text = dropPlus(text);
  size_t length = parse(text);
  if (length == 0)
    return std::nullopt;
  if (length == text.size())
    return value;

  // Fortran marks an exponent with D or Q too, and one of three digits with its
  // sign alone.
  std::string_view mantissa = text.substr(0, length);
  std::string_view exponent = text.substr(length);
  if (exponent.find_first_of("dDqQ") == 0)
    exponent.remove_prefix(1);
  else if (exponent.size() != 4 || exponent.find_first_of("+-") != 0 ||
           mantissa.find(point) == npos)
    return std::nullopt;
  std::string respelled(mantissa);
  respelled.append("e").append(exponent);
  if (parse(respelled) != respelled.size())
    return std::nullopt;
  return value;
}

std::optional<int64_t> parseInteger(std::string_view text, char point) {
  std::string_view digits = dropPlus(text);
  int64_t value;
  auto [end, status] =
      std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (status == std::errc() && end == digits.data() + digits.size())
    return value;
  // From 2^53 on, a real may have been rounded to another integer.
  std::optional<double> real = parseReal(text, point);
  if (real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real))
    return *real;
  return std::nullopt;
}

std::optional<Shape> parseShape(std::string_view text) {
  Shape shape;
  for (std::string_view field : splitFields(text, 'x')) {
    std::optional<int64_t> length = parseInteger(field);
    if (!length || *length < 0)
      return std::nullopt;
    shape.push_back(*length);
  }
  if (shape.empty() || shape.size() > kMaxRank || text.back() == 'x')
    return std::nullopt;
  return shape;
}

} // namespace insum::files
