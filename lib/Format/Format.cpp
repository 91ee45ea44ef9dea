//===- Format.cpp - A format's fields, and its text -----------------------===//

#include "insum/Format/Format.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <charconv>
#include <set>
#include <tuple>

namespace insum {

static constexpr int64_t kMaxSize = 4096;
static constexpr int64_t kMaxCount = INT32_MAX;

template <typename... Parts>
[[noreturn]] static void refuse(std::string_view text, const Parts &...parts) {
  fail("bad format '", text, "': ", parts...,
       "; a format is dense, or else auto, coo, group:N, block:NxN or 2:4 and "
       "then any of ,group:N ,fill:N ,2:4 ,mode:N ,run:N ,split:N ,gang:N "
       ",wave:N/N ,panel:N "
       ",bits:16 ,bits:32 ,bits:64 ,complete ,ordered ,reordered and ,uniform");
}

static std::vector<std::string_view> splitAt(std::string_view text,
                                             char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

/// Reads `digits`, the part of `text` that gives `what`.
static int64_t parseInteger(std::string_view text, std::string_view what,
                            std::string_view digits, int64_t low,
                            int64_t high) {
  int64_t value = 0;
  const char *first = digits.data(), *last = first + digits.size();
  auto [end, error] = std::from_chars(first, last, value);
  if (error != std::errc() || end != last || value < low || value > high)
    refuse(text, what, " must be an integer from ", low, " to ", high,
           ", not '", digits, "'");
  return value;
}

static void checkWave(std::string_view text, const Format &format) {
  if (format.wave.size() != 2)
    refuse(text, "a wave needs two counts, as in ,wave:132/9");
  if (format.run != 1)
    refuse(text, "a wave needs single runs, which is ,run:1");
  if (format.split == 0)
    refuse(text, "a wave needs a split, as in ,split:64");
  if (format.gang > 0)
    refuse(text, "a wave cannot go with a gang");
}

static void checkTwoOfFour(std::string_view text, const Format &format) {
  if (format.panel > 1 || format.fill > 0 || format.uniform)
    refuse(text, "2:4 takes no panel or fill, and cannot be uniform");
  if (format.block.empty() && format.group > 0)
    refuse(text, "2:4 takes a group only with blocks");
  if (!format.block.empty() &&
      (format.block.size() != 2 || format.block[1] % 32 != 0))
    refuse(text, "2:4 needs blocks whose columns are a multiple of 32, as in "
                 "block:64x64");
}

Format Format::parse(std::string_view text) {
  Format format;
  format.dense = text == "dense";
  if (format.dense)
    return format;
  std::set<std::string_view> seen;
  for (std::string_view part : splitAt(text, ',')) {
    bool isFirst = seen.empty();
    std::string_view key = part.substr(0, part.find(':'));
    std::string_view value = part.substr(std::min(key.size() + 1, part.size()));
    if (!seen.insert(part == "coo" ? "group" : key).second)
      refuse(text, key, " is given twice");

    if (key == "group") {
      format.group = parseInteger(text, "a group size", value, 1, kMaxSize);
    } else if (part == "2:4") {
      format.twoOfFour = true;
    } else if (isFirst) {
      if (key == "block")
        for (std::string_view size : splitAt(value, 'x'))
          format.block.push_back(
              parseInteger(text, "a block size", size, 1, kMaxSize));
      else if (part == "coo")
        format.group = 1;
      else if (part == "dense")
        refuse(text, "dense takes no options");
      else if (part != "auto")
        refuse(text, "it cannot start with '", part, "'");
    } else if (key == "mode") {
      format.mode = parseInteger(text, key, value, 0, kMaxCount);
    } else if (key == "run") {
      format.run = parseInteger(text, key, value, 0, kMaxCount);
    } else if (key == "split") {
      format.split = parseInteger(text, key, value, 0, kMaxCount);
    } else if (key == "gang") {
      format.gang = parseInteger(text, key, value, 1, 1024);
      if (format.gang & (format.gang - 1))
        refuse(text, "a gang must be a power of two");
    } else if ((key == "panel" && format.block.size() < 2) ||
               ((key == "fill" || key == "wave") && format.block.empty())) {
      refuse(text, key, " needs blocks of a given size, as in block:32x32");
    } else if (key == "wave") {
      for (std::string_view count : splitAt(value, '/'))
        format.wave.push_back(
            parseInteger(text, "a count in a wave", count, 1, 1 << 20));
    } else if (key == "panel") {
      format.panel = parseInteger(text, key, value, 1, 32);
    } else if (key == "fill") {
      format.fill = parseInteger(text, key, value, 1, 100);
    } else if (part == "bits:16" || part == "bits:32" || part == "bits:64") {
      format.bits = parseInteger(text, key, value, 16, 64);
    } else if (part == "reordered") {
      format.reordered = true;
    } else if (part == "loose") {
      if (!format.block.empty())
        refuse(text, "blocks cannot be loose");
      format.loose = true;
    } else if (part == "uniform") {
      format.uniform = true;
    } else if (part == "complete") {
      format.complete = true;
    } else if (part == "ordered") {
      format.ordered = true;
    } else {
      refuse(text, "'", part, "' is not an option");
    }
  }
  if (format.gang > 0 && format.run == 0)
    refuse(text, "a gang needs runs, as in ,run:8");
  if (format.gang > 0 && format.ordered)
    refuse(text, "a gang needs runs that are not ordered");
  if (!format.wave.empty())
    checkWave(text, format);
  if (format.twoOfFour)
    checkTwoOfFour(text, format);
  return format;
}

std::vector<Field> Format::listFields(int64_t modes) const {
  std::vector<Field> fields;
  forEachField(modes, [&](Field field) { fields.push_back(field); });
  return fields;
}

size_t Format::find(Field field, int64_t modes) const {
  std::vector<Field> fields = listFields(modes);
  return std::find(fields.begin(), fields.end(), field) - fields.begin();
}

Format Format::getStorage() const {
  Format storage{block, group};
  storage.twoOfFour = twoOfFour;
  storage.dense = dense;
  storage.fill = fill;
  return storage;
}

std::string Format::str() const {
  if (dense)
    return "dense";
  std::string text;
  if (!block.empty())
    text =
        "block:" + formatShape(block) + (group ? concat(",group:", group) : "");
  else
    text = group == 0 ? "auto" : group == 1 ? "coo" : concat("group:", group);
  if (twoOfFour)
    text = block.empty() ? "2:4" : text + ",2:4";
  if (fill)
    text += concat(",fill:", fill);
  if (mode >= 0)
    text += concat(",mode:", mode);
  if (run)
    text += concat(",run:", run);
  if (split)
    text += concat(",split:", split);
  if (gang)
    text += concat(",gang:", gang);
  if (!wave.empty())
    text += concat(",wave:", wave[0], "/", wave[1]);
  if (panel > 1)
    text += concat(",panel:", panel);
  if (bits != 32)
    text += concat(",bits:", bits);
  if (complete)
    text += ",complete";
  if (ordered)
    text += ",ordered";
  if (reordered)
    text += ",reordered";
  if (loose)
    text += ",loose";
  if (uniform)
    text += ",uniform";
  return text;
}

bool Format::operator==(const Format &other) const {
  auto getFields = [](const Format &each) {
    return std::tie(each.block, each.group, each.mode, each.bits, each.complete,
                    each.run, each.split, each.ordered, each.panel,
                    each.twoOfFour, each.uniform, each.gang, each.wave,
                    each.dense, each.fill, each.reordered, each.loose,
                    each.holes);
  };
  return getFields(*this) == getFields(other);
}

} // namespace insum
