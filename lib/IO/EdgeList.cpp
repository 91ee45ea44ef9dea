//===- EdgeList.cpp - Graphs as tables of edges ---------------------------===//
//
// An edge from source to target is the entry (source, target) of a square
// matrix. There is no standard, so the lines down to the first edge settle the
// separator and the columns, and what they leave in doubt is refused.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "Attributes.h"
#include "Entries.h"
#include "Formats.h"
#include "OutputFile.h"
#include <algorithm>
#include <deque>
#include <utility>

namespace insum::files {

/// Titles and a header. More than this is a graph whose nodes have names.
static constexpr size_t kMaxLeadingLines = 32;

static constexpr std::string_view kFromZero = " from 0";

static constexpr const char *kColumnsAdvice =
    "; set columns to the numbers of source, target and, if there is one, "
    "weight (insum-run --columns=1,2,3), or for a dense matrix, format to "
    "table";
static constexpr const char *kNamesAdvice =
    "; if nodes have names, set names to true (insum-run --names=true)";
static constexpr const char *kHeaderAdvice =
    "; set header to false or to true (insum-run --header=false or "
    "--header=true)";

namespace {

enum Role { Source, Target, Weight, Label, Time, Unknown };

/// The lines down to the first edge.
struct Preamble {
  std::optional<Line> header, firstEdge;
  char separator = ' ';
  /// The last comments before the first edge.
  std::deque<Line> comments;
  /// Every comment that has been read.
  std::vector<Line> passed;
  bool hasNames = false;
  /// Edges that have been read after the first.
  std::vector<Line> further;
};

} // namespace

static Role getRole(std::string_view heading) {
  static const char *const names[] = {
      "source src from row rows u i head start origin sourceid srcid fromid "
      "sourcenode fromnode fromnodeid node1 id1",
      "target dst dest destination to col cols column v j tail end targetid "
      "dstid toid targetnode tonode tonodeid node2 id2",
      "weight weights w wt value values val data edgeweight rating score count "
      "cost distance",
      "id index edgeid unnamed0 name label type",
      "time timestamp ts t unixts unixtime date datetime year"};
  std::string name;
  for (char c : toLower(heading))
    if (!isBlank(c) && c != '_' && c != '-' && c != '.' && c != ':' && c != '#')
      name += c;
  // Data frames are saved with a column of row numbers that has no heading.
  if (name.empty())
    return Label;
  for (Role role : {Source, Target, Weight, Label, Time}) {
    Fields known = splitFields(names[role]);
    if (std::find(known.begin(), known.end(), name) != known.end())
      return role;
  }
  return Unknown;
}

static int countNumbers(const Fields &fields, char point) {
  return std::count_if(fields.begin(), fields.end(), [&](auto field) {
    return parseReal(field, point).has_value();
  });
}

/// Whether `fields` are the headings of a data frame that was saved with its
/// row numbers and without names for its columns.
static bool areNumberedHeadings(const Fields &fields) {
  return fields.size() > 2 && fields[0].empty() && fields[1] == "0" &&
         fields[2] == "1";
}

/// Reads down to the first line with two numbers, and gives those before it.
static std::vector<Line> findFirstEdge(TextFile &file, bool atOnce, char point,
                                       Preamble &preamble) {
  std::vector<Line> leading;
  while (leading.size() < kMaxLeadingLines) {
    std::optional<Line> line = file.readLine();
    if (!line)
      break;
    if (line->text.find_first_not_of(" \t,;|\"") == std::string::npos)
      continue;
    if (splitFields(line->text).empty()) {
      if (preamble.comments.size() == kMaxLeadingLines)
        preamble.comments.pop_front();
      preamble.comments.push_back(*line);
      preamble.passed.push_back(*line);
      continue;
    }
    std::string text = line->text.substr(0, findAttributes(line->text));
    char separator = preamble.separator = findSeparator(text, point);
    bool numbered =
        leading.empty() && areNumberedHeadings(splitFields(text, separator));
    Fields fields = splitFields(text, separator == '\t' ? ' ' : separator);
    if (atOnce || (!numbered && countNumbers(fields, point) >= 2)) {
      preamble.firstEdge = line;
      break;
    }
    leading.push_back(*line);
  }
  return leading;
}

/// The fields of an edge, with its attributes as one.
static Fields splitEdge(std::string_view text, char separator) {
  size_t end = findAttributes(text);
  Fields fields = splitFields(text.substr(0, end), separator);
  if (end < text.size())
    fields.push_back(text.substr(end));
  return fields;
}

/// What follows a comment's mark, and any introduction such as "columns:".
static std::string_view uncomment(std::string_view text) {
  if (size_t colon = text.find(": "); colon != std::string_view::npos)
    text.remove_prefix(colon + 1);
  return text.substr(std::min(text.size(), text.find_first_not_of(" \t#%")));
}

static Fields splitComment(std::string_view text) {
  return splitFields(uncomment(text), findSeparator(uncomment(text), '.'));
}

/// The last comment that names columns and is no mere remark: it has a heading
/// for each field, or else starts with those of a source and a target.
static const Line *findCommentedHeader(const Preamble &preamble) {
  if (!preamble.firstEdge)
    return nullptr;
  size_t count = splitEdge(preamble.firstEdge->text, preamble.separator).size();
  for (auto line = preamble.comments.rbegin(); line != preamble.comments.rend();
       ++line) {
    Fields words = splitComment(line->text);
    bool has[Unknown + 1] = {};
    for (std::string_view word : words)
      if (words.size() == count || !has[Unknown])
        has[getRole(word)] = true;
    // Prose has such words too, but not between a table's separators.
    bool tabular = words.size() == count &&
                   findSeparator(uncomment(line->text), '.') != ' ';
    if ((has[Source] && has[Target]) ||
        (words.size() == count && getRole(words.back()) == Time) ||
        (tabular && (has[Source] || has[Target] || has[Weight])))
      return &*line;
  }
  return nullptr;
}

/// Whether the first of two lines with names for nodes heads the columns.
static bool headsNames(const Fields &first, const Fields &second, char point) {
  bool has[Unknown + 1] = {}, headsNumbers = areNumberedHeadings(first);
  for (size_t at = 0; at < first.size(); ++at) {
    has[getRole(first[at])] = true;
    headsNumbers |= at >= 2 && at < second.size() &&
                    parseReal(second[at], point) &&
                    !parseReal(first[at], point);
  }
  return headsNumbers || (has[Source] && has[Target]);
}

/// Any line could be an edge between names, so only headings tell a header.
static void settleNames(TextFile &file, std::vector<Line> lines,
                        std::optional<bool> header, char point,
                        Preamble &preamble) {
  preamble.hasNames = true;
  if (preamble.firstEdge)
    lines.push_back(*std::exchange(preamble.firstEdge, std::nullopt));
  while (std::optional<Line> next = file.readLine()) {
    if (!splitFields(next->text).empty()) {
      lines.push_back(*next);
      break;
    }
    preamble.passed.push_back(*next);
  }
  if (lines.empty())
    return;
  std::string_view text = lines[0].text;
  text = text.substr(0, findAttributes(text));
  preamble.separator =
      text.find('\t') != text.npos ? '\t' : findSeparator(text, point);
  auto split = [&](size_t at) {
    return at < lines.size() ? splitEdge(lines[at].text, preamble.separator)
                             : Fields();
  };
  auto next = lines.begin();
  if (header.value_or(headsNames(split(0), split(1), point)))
    preamble.header = *next++;
  if (next != lines.end())
    preamble.firstEdge = *next++;
  preamble.further.assign(next, lines.end());
}

/// Whether the lines down to the first with two numbers have words for nodes.
static bool hasWordsForNodes(const std::vector<Line> &leading,
                             const Preamble &preamble,
                             const ReadOptions &options) {
  if (!preamble.firstEdge)
    return leading.size() > 1;
  Fields fields = splitEdge(preamble.firstEdge->text, preamble.separator);
  std::vector<int> columns = options.columns;
  if (columns.empty() && !leading.empty()) {
    Fields headings = splitFields(leading.back().text, preamble.separator);
    for (int column = 0; column < headings.size(); ++column)
      if (getRole(headings[column]) <= Target)
        columns.push_back(column);
  }
  if (columns.size() > 1 && std::max(columns[0], columns[1]) < fields.size())
    fields = {fields[columns[0]], fields[columns[1]]};
  else if (!leading.empty())
    return false;
  auto isWord = [](std::string_view field) {
    return !field.empty() && !std::isdigit(uint8_t(field[0])) &&
           !parseReal(field);
  };
  return fields.size() > 1 && isWord(fields[0]) && isWord(fields[1]);
}

static Preamble readPreamble(TextFile &file, const ReadOptions &options,
                             char point) {
  Preamble preamble;
  // The numbers of papers are far apart, and some are words.
  bool hasNames =
      options.names.value_or(options.format == "cites" && !options.indexBase);
  std::vector<Line> leading =
      findFirstEdge(file, hasNames || options.header == false, point, preamble);
  if (hasNames ||
      (!options.names && hasWordsForNodes(leading, preamble, options))) {
    settleNames(file, leading, options.header, point, preamble);
    return preamble;
  }
  const std::optional<Line> &edge = preamble.firstEdge;
  for (const Line &line : leading) {
    Fields fields = splitFields(line.text, preamble.separator);
    if (preamble.separator == '\t' && &line == &leading.back() &&
        !preamble.header && line.text.find('\t') == std::string::npos)
      fields = splitFields(line.text);
    bool worded = countNumbers(fields, point) == 0;
    if (fields.size() < 2 && worded && edge && !preamble.header)
      continue; // A title.
    bool numbered = areNumberedHeadings(fields) && edge &&
                    edge->text[0] != preamble.separator;
    if (fields.size() < 2 || preamble.header ||
        !(worded || numbered || options.header == true))
      file.refuse(line.number, "expected an edge between two numbered nodes",
                  " but found ", quote(line.text), kNamesAdvice);
    preamble.header = line;
  }
  if (options.header == true && !preamble.header &&
      !findCommentedHeader(preamble))
    preamble.header = std::exchange(preamble.firstEdge, file.readContent());
  // Tabs only align the numbers, unless a header shows that they bound cells.
  if (preamble.separator == '\t' &&
      !(preamble.header &&
        preamble.header->text.find('\t') != std::string::npos))
    preamble.separator = ' ';
  return preamble;
}

[[noreturn]] static void refuseHeader(const TextFile &file,
                                      const Line &header) {
  file.refuse(header.number, "the header ", quote(header.text),
              " leaves the meaning of its columns in doubt", kColumnsAdvice);
}

/// Whether headings only count their columns, as `a,b,c` and `V1,V2,V3` do.
static bool areSerial(const Fields &headings, const std::vector<int> &columns) {
  std::string next = toLower(headings[columns[0]]);
  if (next.back() != '0' && next.back() != '1' && next != "a")
    return false;
  return std::all_of(columns.begin(), columns.end(), [&](int column) {
    bool matches = toLower(headings[column]) == next;
    ++next.back();
    return matches;
  });
}

/// The columns of source, target and weight, by their headings or else by their
/// order.
static std::vector<int> findColumns(const TextFile &file, const Line &header,
                                    const Fields &headings) {
  std::vector<int> byRole[Unknown + 1], headed;
  for (int column = 0; column < headings.size(); ++column) {
    Role role = getRole(headings[column]);
    byRole[role].push_back(column);
    if (!headings[column].empty())
      headed.push_back(column);
  }
  if (byRole[Source].size() == 1 && byRole[Target].size() == 1) {
    std::vector<int> columns = {byRole[Source][0], byRole[Target][0]};
    if (byRole[Weight].size() == 1)
      columns.push_back(byRole[Weight][0]);
    if (columns.size() == 3 ||
        (byRole[Weight].empty() && byRole[Time].empty() &&
         byRole[Unknown].empty()))
      return columns;
  } else if (headed.size() == 2 || headed.size() == 3) {
    // Nodes may go by any name, but a third column may hold anything.
    bool ordered = true;
    for (int place = 0; place < headed.size(); ++place) {
      std::string_view heading = headings[headed[place]];
      Role role = getRole(heading);
      // After s, a t is the target and not a time.
      ordered &= role == place || (role == Unknown && place != Weight) ||
                 (place == Target && toLower(heading) == "t");
    }
    if ((ordered || areSerial(headings, headed)) &&
        headings[0] != concat(kTableHeading, 0))
      return headed;
  }
  refuseHeader(file, header);
}

static void setColumns(const TextFile &file, const Preamble &preamble,
                       const ReadOptions &options, EntryFormat &format) {
  Fields edge = splitEdge(preamble.firstEdge->text, preamble.separator);
  Fields fields = preamble.header
                      ? splitFields(preamble.header->text, preamble.separator)
                      : edge;
  // A header of numbers alone, such as counts, says nothing of the columns.
  bool headed =
      preamble.header && countNumbers(fields, format.point) < fields.size();
  if (!headed)
    fields = edge;
  const Line &line = headed ? *preamble.header : *preamble.firstEdge;
  format.numFields = fields.size();
  format.hasAttributes = edge.size() == 3 && fields.size() == 3 &&
                         findAttributes(preamble.firstEdge->text) <
                             preamble.firstEdge->text.size();
  format.columns = options.columns;
  const Line *comment =
      options.header == false ? nullptr : findCommentedHeader(preamble);
  Fields words = comment ? splitComment(comment->text) : Fields();
  if (format.columns.empty() && headed) {
    format.columns = findColumns(file, line, fields);
  } else if (format.columns.empty() && comment &&
             words.size() == fields.size()) {
    format.columns = findColumns(file, *comment, words);
  } else if (format.columns.empty()) {
    if (comment && (getRole(words[0]) != Source || getRole(words[1]) != Target))
      refuseHeader(file, *comment);
    if (fields.size() > 3)
      file.refuse(line.number, "the line has ", fields.size(),
                  " fields, and an edge has 2 or 3", kColumnsAdvice);
    format.numFields = std::max(format.numFields, 2);
    format.columns = {0, 1, 2};
    format.columns.resize(format.numFields);
  }
  for (int column : format.columns)
    if (column >= format.numFields)
      file.refuse(line.number, "there is no column ", column + 1, " in ",
                  quote(line.text));
  format.hasValues = format.columns.size() == 3;
}

/// Whether the first line may count the others instead of being an edge: as
/// nodes and edges in either order, or as rows, columns and entries.
static bool mayBeCounts(const Preamble &preamble, const Entries &entries) {
  Shape counts, bounds = entries.getBounds(/*skipped=*/1);
  for (std::string_view field :
       splitFields(preamble.firstEdge->text, preamble.separator))
    counts.push_back(parseInteger(field).value_or(-1));
  int64_t edges = entries.count - 1, nodes = std::max(bounds[0], bounds[1]);
  if (edges == 0)
    return false;
  if (counts.size() == 2)
    return (counts[0] >= nodes && counts[1] == edges) ||
           (counts[0] == edges && counts[1] >= nodes);
  return counts.size() == 3 && counts[0] >= bounds[0] &&
         counts[1] >= bounds[1] && counts[2] == edges;
}

/// Refuses a first line that the names of the other edges leave in doubt.
static void checkFirstNames(const TextFile &file, const Preamble &preamble,
                            const ReadOptions &options,
                            const EntryFormat &format,
                            const FileTensor &graph) {
  const Line &line = preamble.header ? *preamble.header : *preamble.firstEdge;
  Fields fields = splitEdge(line.text, preamble.separator);
  int64_t entries = graph.values.shape[0];
  bool recurs = false;
  for (int column : {format.columns[0], format.columns[1]}) {
    int64_t node =
        std::find(graph.names.begin(), graph.names.end(), fields[column]) -
        graph.names.begin();
    for (int64_t at = 0; at < 2 * entries && !recurs; ++at)
      recurs = (preamble.header || at % entries > 0) &&
               getInteger(*graph.coords, at) == node;
  }
  bool isTable = options.format == "csv" || options.format == "tsv" ||
                 options.format == "txt" || preamble.separator == ',';
  if (preamble.header ? recurs
                      : !recurs && isTable && !format.hasAttributes &&
                            countNumbers(fields, format.point) == 0 &&
                            !findCommentedHeader(preamble))
    file.refuse(line.number, quote(line.text), " may be an edge or a header",
                kHeaderAdvice);
}

static FileTensor readNames(TextFile &file, Preamble &preamble,
                            const ReadOptions &options, EntryFormat &format) {
  format.hasNames = true;
  format.base = 0;
  if (preamble.firstEdge) {
    setColumns(file, preamble, options, format);
    const Line *header = findCommentedHeader(preamble);
    for (const Line &line : preamble.passed)
      if (mayBeEdge(line.text, format.separator, format.numFields) &&
          !(header && header->number == line.number))
        file.refuse(line.number, quote(line.text), kMayBeEdge);
    preamble.further.insert(preamble.further.begin(), *preamble.firstEdge);
  }
  Entries entries(file, format, preamble.further);
  Shape shape(2, entries.names.all.size());
  if (options.shape && *options.shape != shape)
    file.refuse(1, "the file names ", shape[0], " nodes, so its shape is not ",
                formatShape(*options.shape));
  FileTensor graph = entries.takeSparse(shape);
  graph.names.assign(std::make_move_iterator(entries.names.all.begin()),
                     std::make_move_iterator(entries.names.all.end()));
  if (!options.header && preamble.firstEdge)
    checkFirstNames(file, preamble, options, format, graph);
  return graph;
}

FileTensor readEdgeList(ByteSource &source, const ReadOptions &given) {
  ReadOptions options = given;
  if (options.shape && options.shape->size() != 2)
    source.refuse("an edge list is a matrix, so its shape cannot be ",
                  formatShape(*options.shape));
  if (options.columns.size() == 1 || options.columns.size() > 3)
    source.refuse("an edge has two or three columns", kColumnsAdvice);
  TextFile file(source);
  char point = options.decimalComma ? ',' : '.';
  Preamble preamble = readPreamble(file, options, point);
  // That is how writeEdgeList starts.
  if (const Line *line =
          preamble.comments.empty() ? nullptr : &preamble.comments[0];
      line && line->text.rfind(kShapeComment, 0) == 0 &&
      endsWith(line->text, kFromZero)) {
    std::string_view text(line->text.data(),
                          line->text.size() - kFromZero.size());
    std::optional<Shape> shape =
        parseShape(text.substr(std::min(text.size(), kShapeComment.size())));
    if (!options.shape && shape && shape->size() == 2)
      options.shape = shape;
    options.indexBase = options.indexBase.value_or(0);
  }
  EntryFormat format;
  format.askFor(options.dtype);
  format.point = point;
  format.nameAdvice = kNamesAdvice;
  format.shape = options.shape.value_or(Shape(2, EntryFormat::kUnbounded));
  format.base = options.indexBase.value_or(0);
  if (!options.indexBase)
    format.baseAdvice = "; if the file counts from 1, set index-base to 1 "
                        "(insum-run --index-base=1)";

  format.separator = preamble.separator;
  if (preamble.hasNames)
    return readNames(file, preamble, options, format);
  std::vector<Line> first;
  if (preamble.firstEdge) {
    setColumns(file, preamble, options, format);
    first.push_back(*preamble.firstEdge);
  } else if (!options.shape) {
    file.refuse(preamble.header ? preamble.header->number : 1,
                "the file has no edges between numbered nodes to tell its "
                "shape; set shape (insum-run --shape)",
                kNamesAdvice);
  }
  Entries entries(file, format, first);
  if (preamble.firstEdge && !preamble.header && !options.header &&
      !findCommentedHeader(preamble) && mayBeCounts(preamble, entries))
    file.refuse(first[0].number, quote(first[0].text),
                " may be an edge, or may count the nodes and the edges that "
                "follow",
                kHeaderAdvice);
  if (!options.indexBase && entries.count > 0 && !entries.hasZero)
    file.refuse(first[0].number,
                "no edge has node 0, so the nodes may count from 0 or from 1; "
                "set index-base (insum-run --index-base=0 or --index-base=1)");
  Shape bounds = entries.getBounds();
  FileTensor graph = entries.takeSparse(
      options.shape.value_or(Shape(2, std::max(bounds[0], bounds[1]))));
  // A data frame without names for its columns is saved so.
  if (!options.header && !preamble.header && !first.empty() &&
      trim(first[0].text) == "0,1,2" && !options.dtype &&
      isFloat(graph.values.dtype))
    file.refuse(first[0].number, "'0,1,2' may be an edge or a header",
                kHeaderAdvice);
  return graph;
}

void writeEdgeList(OutputFile &file, const FileTensor &tensor, char separator) {
  const Array &coords = *tensor.coords;
  int64_t entries = coords.shape[1], least = INT64_MAX, most = -1;
  for (int64_t at = 0; at < 2 * entries; ++at) {
    least = std::min(least, getInteger(coords, at));
    most = std::max(most, getInteger(coords, at));
  }
  if (least != 0 || tensor.shape != Shape(2, most + 1))
    file.write(
        concat(kShapeComment, formatShape(tensor.shape), kFromZero, "\n"));
  // NetworkX's files have no header, but may have comments.
  file.write(concat(separator == ' ' ? "# " : "", "source", separator, "target",
                    separator, "weight\n"));
  for (int64_t entry = 0; entry < entries; ++entry) {
    file.writeInteger(getInteger(coords, entry), separator);
    file.writeInteger(getInteger(coords, entries + entry), separator);
    file.writeElement(tensor.values, entry, '\n');
    file.progress.update(double(entry) / entries);
  }
}

} // namespace insum::files
