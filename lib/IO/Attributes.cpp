//===- Attributes.cpp - The dictionary that NetworkX writes after an edge -===//

#include "Attributes.h"
#include "Formats.h"

namespace insum::files {

static constexpr size_t npos = std::string_view::npos;

size_t findAttributes(std::string_view line) {
  size_t start = line.find_first_of("{#%\"");
  return start != npos && line[start] == '{' ? start : line.size();
}

/// The first of `marks` that is outside Python's strings and brackets.
static size_t findOutside(std::string_view text, std::string_view marks) {
  char quote = 0;
  for (size_t at = 0, depth = 0; at < text.size(); ++at) {
    char c = text[at];
    if (quote && c == '\\')
      ++at;
    else if (quote)
      quote = c == quote ? 0 : quote;
    else if (depth == 0 && marks.find(c) != npos)
      return at;
    else if (c == '\'' || c == '"')
      quote = c;
    else
      depth += (c == '(' || c == '[' || c == '{') -
               (c == ')' || c == ']' || c == '}');
  }
  return npos;
}

/// Drops quotes, or the constructor in NumPy's `np.float64(0.5)`.
static std::string_view unwrap(std::string_view text) {
  text = trim(text);
  if (text.size() >= 2 && (text[0] == '\'' || text[0] == '"') &&
      text.back() == text[0])
    return text.substr(1, text.size() - 2);
  if (size_t open = text.find('(');
      open != npos && text.substr(0, 3) == "np." && text.back() == ')')
    return text.substr(open + 1, text.size() - open - 2);
  return text;
}

std::string_view findWeight(std::string_view attributes, const TextFile &file,
                            int64_t line) {
  auto refuseSyntax = [&] {
    file.refuse(line, "expected attributes such as {'weight': 2} but found ",
                quote(attributes));
  };
  if (findAttributes(attributes) != 0 || attributes.empty())
    refuseSyntax();
  std::optional<std::string_view> weight, other;
  std::string_view rest = attributes.substr(1);
  for (bool closed = false; !closed;) {
    size_t end = findOutside(rest, ",}");
    if (end == npos)
      refuseSyntax();
    std::string_view item = trim(rest.substr(0, end));
    closed = rest[end] == '}';
    rest.remove_prefix(end + 1);
    if (item.empty() && closed)
      break;
    size_t colon = findOutside(item, ":");
    if (colon == npos)
      refuseSyntax();
    std::string_view key = unwrap(item.substr(0, colon));
    std::string_view value = unwrap(item.substr(colon + 1));
    if (key == "weight")
      weight = value;
    else if (parseReal(value))
      other = key;
  }
  if (!splitFields(rest).empty())
    refuseSyntax();
  if (!weight && other)
    file.refuse(line, "the edge has no 'weight', and its number ",
                quote(*other),
                " may be one; rename it, or set columns to read no weights "
                "(insum-run --columns=1,2)");
  return weight.value_or("1");
}

} // namespace insum::files
