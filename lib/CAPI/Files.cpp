//===- Files.cpp - The C API for files ------------------------------------===//

#include "insum-c/Files.h"
#include "Wrap.h"
#include "insum/IO/Files.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Support/Error.h"

using namespace insum;

struct InsumFile {
  FileTensor tensor;
  std::vector<const char *> names;
};

static std::string unwrapPath(const char *path) {
  if (!path)
    fail("the path is null");
  return path;
}

InsumResult insumFileRead(const char *path, const InsumOption *options,
                          size_t numOptions, InsumFile **result) {
  return guard([&] {
    ReadOptions parsed;
    for (size_t at = 0; at < numOptions; ++at) {
      if (!options[at].name || !options[at].value)
        fail("an option lacks its name or its value");
      parsed.set(options[at].name, options[at].value);
    }
    *result = new InsumFile{readFile(unwrapPath(path), parsed)};
    for (const std::string &name : (*result)->tensor.names)
      (*result)->names.push_back(name.c_str());
  });
}

void insumFileDestroy(InsumFile *file) { delete file; }

void insumFileGetContents(const InsumFile *file, InsumFileContents *contents) {
  const FileTensor &tensor = file->tensor;
  *contents = {static_cast<int32_t>(tensor.shape.size()), tensor.shape.data(),
               tensor.coords ? wrap(*tensor.coords) : InsumArray{},
               wrap(tensor.values)};
}

const char *const *insumFileGetNames(const InsumFile *file) {
  return file->names.empty() ? nullptr : file->names.data();
}

/// Files hold no type of 8 bits, so those are widened, which is exact.
static Array unwrapValues(const InsumArray &values) {
  Array array = unwrap(values, "values");
  if (getBytes(array.dtype) > 1 || array.device != kHost)
    return array;
  array = clone(array);
  Array wide = Array::allocate(isInteger(array.dtype) ? DType::I32 : DType::F32,
                               array.shape);
  for (int64_t at = 0, end = wide.getNumElements(); at < end; ++at)
    storeFloat(wide.data + 4 * at, wide.dtype,
               loadFloat(array.data + at, array.dtype));
  return wide;
}

/// A file has one number for each entry, so dense axes become sparse ones.
static void listDenseAxes(FileTensor &tensor) {
  const Shape &shape = tensor.values.shape;
  if (tensor.values.device != kHost)
    fail("the values to write must be on the host");
  Pattern pattern = expand(Pattern(*tensor.coords, tensor.shape),
                           Shape(shape.begin() + 1, shape.end()));
  Array values = clone(tensor.values);
  values.shape = {values.getNumElements()};
  values.strides = {1};
  tensor = {values, pattern.coords, pattern.shape};
}

InsumResult insumFileWrite(const char *path,
                           const InsumFileContents *contents) {
  return insumFileWriteAs(path, nullptr, contents);
}

InsumResult insumFileWriteAs(const char *path, const char *format,
                             const InsumFileContents *contents) {
  return guard([&] {
    FileTensor tensor{unwrapValues(contents->values)};
    if (contents->modes != 0) {
      if (contents->modes < 0 || contents->modes > INSUM_MAX_RANK ||
          !contents->shape)
        fail("a sparse tensor needs a shape of 1 to ", INSUM_MAX_RANK,
             " modes");
      tensor.coords = unwrap(contents->coords, "coords");
      if (!isIndex(tensor.coords->dtype))
        fail("coordinates must be i32 or i64, not ",
             getName(tensor.coords->dtype));
      tensor.shape.assign(contents->shape, contents->shape + contents->modes);
      if (tensor.values.getRank() > 1)
        listDenseAxes(tensor);
    }
    writeFile(unwrapPath(path), tensor, format ? format : "");
  });
}

InsumResult insumFileCheckWritable(const char *path, int32_t rank) {
  return guard([&] { checkWritable(unwrapPath(path), rank); });
}

InsumResult insumFileWriteText(const char *path, const char *text,
                               size_t length) {
  return guard([&] { writeText(unwrapPath(path), {text, length}); });
}
