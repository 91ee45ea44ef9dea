//===- Npy.cpp - NumPy's arrays, alone or in an archive -------------------===//
//
// A file has six magic bytes, two of version, the length of the header in two
// bytes (four from version 2 on), the header, and the elements. The header is a
// Python literal:
//
//     {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
//
//===----------------------------------------------------------------------===//

#include "Npy.h"
#include "Arrays.h"
#include "Formats.h"
#include "OutputFile.h"
#include "Text.h"
#include <algorithm>
#include <cstring>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

namespace insum::files {

static constexpr std::string_view kMagic = "\x93NUMPY";
static constexpr uint32_t kMaxHeaderBytes = 1 << 16;

namespace {

struct Header {
  std::string descr;
  bool fortranOrder = false;
  Shape shape;

  /// The parts of `descr`.
  bool bigEndian = false;
  char kind = 0;
  int64_t itemSize = 0;
};

class HeaderParser {
public:
  HeaderParser(const ByteSource &source, std::string_view text)
      : source(source), rest(text) {}

  Header parse() {
    std::optional<std::string> descr;
    std::optional<bool> fortranOrder;
    std::optional<Shape> shape;
    expect("{");
    parseList("}", [&] {
      std::string key = parseString();
      expect(":");
      if (key == "descr" && accept("["))
        source.refuse("structured arrays are not supported");
      if (key == "descr")
        descr = parseString();
      else if (key == "fortran_order")
        fortranOrder = parseBool();
      else if (key == "shape")
        shape = parseTuple();
      else
        source.refuse("the header has the unknown key ", quote(key));
    });
    if (!descr || !fortranOrder || !shape)
      source.refuse("the header lacks one of descr, fortran_order and shape");
    return {*descr, *fortranOrder, *shape};
  }

private:
  bool accept(std::string_view token) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
    if (rest.substr(0, token.size()) != token)
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      refuse();
  }

  [[noreturn]] void refuse() const {
    source.refuse("the header is not understood at ", quote(rest));
  }

  template <typename Element>
  void parseList(std::string_view end, Element parseElement) {
    while (!accept(end)) {
      parseElement();
      if (!accept(","))
        return expect(end);
    }
  }

  std::string parseString() {
    const char *mark = accept("\"") ? "\"" : (expect("'"), "'");
    std::string text(rest.substr(0, rest.find(mark)));
    rest.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  bool parseBool() {
    if (accept("True"))
      return true;
    expect("False");
    return false;
  }

  Shape parseTuple() {
    Shape shape;
    expect("(");
    parseList(")", [&] {
      std::string_view digits =
          rest.substr(0, rest.find_first_not_of("0123456789"));
      std::optional<int64_t> length = parseInteger(digits);
      if (!length)
        refuse();
      shape.push_back(*length);
      rest.remove_prefix(digits.size());
      // Python 2 marked its long integers.
      accept("L");
    });
    return shape;
  }

  const ByteSource &source;
  std::string_view rest;
};

} // namespace

static Header readHeader(ByteSource &source) {
  auto read = [&](size_t count) {
    std::string bytes(count, '\0');
    if (source.read(bytes.data(), count) != count)
      source.refuse("the file ends within its header");
    return bytes;
  };
  std::string magic(kMagic.size(), '\0');
  source.read(magic.data(), magic.size());
  if (magic != kMagic)
    source.refuse("this is not a .npy file: it lacks NumPy's magic bytes");
  std::string version = read(2);
  if (version[0] < 1 || version[0] > 3 || version[1] != 0)
    source.refuse("version ", +uint8_t(version[0]), ".", +uint8_t(version[1]),
                  " of the .npy format is not supported");
  std::string lengthBytes = read(version[0] == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, lengthBytes.data(), lengthBytes.size());
  if (length > kMaxHeaderBytes)
    source.refuse("the header has ", length, " bytes, and the limit is ",
                  kMaxHeaderBytes);

  Header header = HeaderParser(source, read(length)).parse();
  if (header.shape.size() > kMaxRank)
    source.refuse("the array has ", header.shape.size(),
                  " axes, and the limit is ", kMaxRank);
  std::string_view descr = header.descr;
  header.bigEndian = descr.find('>') == 0;
  descr.remove_prefix(descr.find_first_of("<>|=") == 0);
  if (!descr.empty()) {
    header.kind = descr[0];
    header.itemSize = parseInteger(descr.substr(1)).value_or(0);
  }
  return header;
}

/// The type that holds the elements after any widening.
static DType getDType(const ByteSource &source, const Header &header) {
  int64_t size = header.itemSize;
  bool integer = header.kind == 'i' || header.kind == 'u';
  if (header.kind == 'f' && (size == 2 || size == 4 || size == 8))
    return size == 2 ? DType::F16 : size == 4 ? DType::F32 : DType::F64;
  if (header.kind == 'c' && (size == 8 || size == 16))
    return size == 8 ? DType::C64 : DType::C128;
  if (header.kind == 'b' && size == 1)
    return DType::Bool;
  if (integer && (size == 1 || size == 2))
    return DType::I32;
  if (integer && (size == 4 || size == 8))
    return header.kind == 'i' && size == 4 ? DType::I32 : DType::I64;

  static constexpr std::pair<char, const char *> kinds[] = {
      {'O', "pickled Python objects"},
      {'c', "complex values of this size"},
      {'f', "floats of this size"},
      {'S', "strings"},
      {'U', "strings"},
      {'M', "dates"},
      {'m', "durations"},
      {'V', "raw bytes"}};
  const char *name = "elements of this type";
  for (auto [kind, plural] : kinds)
    if (kind == header.kind)
      name = plural;
  source.refuse(name, " (", quote(header.descr), ") are not supported");
}

/// Reads the rest of `source`, which must be the elements, into words.
static Array readElements(ByteSource &source, const Header &header) {
  int64_t promised = header.itemSize;
  for (int64_t length : header.shape)
    if (__builtin_mul_overflow(promised, length, &promised) || promised >> 59)
      source.refuse("an array of shape ", formatShape(header.shape),
                    " is too large");
  auto refuse = [&](const auto &held) {
    source.refuse("the header promises ", promised, " bytes for the shape ",
                  formatShape(header.shape), ", but the file holds ", held);
  };
  std::optional<int64_t> remaining = source.countRemaining();
  if (remaining && *remaining != promised)
    refuse(*remaining);

  // The size of compressed data is only a claim, so memory follows the bytes.
  Array words;
  int64_t done = 0;
  do {
    int64_t capacity = std::min(
        promised, remaining.value_or(std::max<int64_t>(done * 4, 1 << 20)));
    Array larger = Array::allocate(DType::I64, {(capacity + 7) / 8});
    std::copy_n(words.data, done, larger.data);
    words = larger;
    done += source.read(words.data + done, capacity - done);
    if (done < capacity)
      refuse(done);
  } while (done < promised);
  // Meeting the end also verifies a checksum.
  if (char extra; source.read(&extra, 1) != 0)
    refuse("more");
  return words;
}

template <typename From, typename To>
static Array widen(const Array &array) {
  Array wide = Array::allocate(array.dtype, array.shape);
  std::copy_n(array.as<From>(), array.getNumElements(), wide.as<To>());
  return wide;
}

Array readNpyArray(ByteSource &source) {
  Header header = readHeader(source);
  DType dtype = getDType(source, header);
  Array array = readElements(source, header);
  array.dtype = dtype;
  array.shape = header.shape;
  int64_t count = array.getNumElements(), size = header.itemSize;
  int64_t word = isComplex(dtype) ? size / 2 : size;
  if (header.bigEndian)
    for (int64_t at = 0; at < count * size; at += word)
      std::reverse(array.data + at, array.data + at + word);

  bool isSigned = header.kind == 'i';
  if (dtype == DType::Bool)
    std::replace_if(
        array.data, array.data + count, [](char byte) { return byte != 0; }, 1);
  else if (size == 1)
    array = isSigned ? widen<int8_t, int32_t>(array)
                     : widen<uint8_t, int32_t>(array);
  else if (size == 2 && !isFloat(dtype))
    array = isSigned ? widen<int16_t, int32_t>(array)
                     : widen<uint16_t, int32_t>(array);
  else if (size == 4 && header.kind == 'u')
    array = widen<uint32_t, int64_t>(array);
  else if (header.kind == 'u')
    for (int64_t at = 0; at < count; ++at)
      if (array.as<int64_t>()[at] < 0)
        source.refuse("the element ", array.as<uint64_t>()[at],
                      " overflows i64");

  array.strides = getRowMajorStrides(array.shape);
  return header.fortranOrder ? fromColumnMajor(array, header.shape) : array;
}

std::string readNpyString(ByteSource &source) {
  Header header = readHeader(source);
  if ((header.kind != 'S' && header.kind != 'U') || !header.shape.empty() ||
      header.itemSize < 0 || header.itemSize > 64)
    source.refuse("expected a short string but found ", quote(header.descr));
  if (header.kind == 'U')
    header.itemSize *= 4;
  Array words = readElements(source, header);
  // Without its zero bytes, ASCII in UTF-32 of either byte order is plain.
  std::string text(words.data, header.itemSize);
  text.erase(std::remove(text.begin(), text.end(), '\0'), text.end());
  return text;
}

FileTensor readNpy(ByteSource &source, const ReadOptions &) {
  return {readNpyArray(source)};
}

void writeNpy(OutputFile &file, const FileTensor &tensor) {
  const Array &array = tensor.values;
  bool widens = array.dtype == DType::BF16;
  char kind = isComplex(array.dtype) ? 'c' : isFloat(array.dtype) ? 'f' : 'i';
  std::string header =
      concat("{'descr': '<", kind, widens ? 4 : getBytes(array.dtype),
             "', 'fortran_order': False, 'shape': (");
  for (int64_t length : array.shape)
    header += std::to_string(length) + ", ";
  header += "), }";
  // The elements start at a multiple of 64 bytes.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ') += '\n';
  file.write(kMagic);
  file.write(std::string{1, 0, char(header.size()), char(header.size() >> 8)});
  file.write(header);

  if (!widens)
    return file.write({array.data, size_t(array.getNumBytes())});
  // A bf16 is the upper half of an f32.
  for (int64_t at = 0, end = array.getNumBytes(); at < end; at += 2) {
    char wide[] = {0, 0, array.data[at], array.data[at + 1]};
    file.write({wide, sizeof(wide)});
  }
}

} // namespace insum::files
