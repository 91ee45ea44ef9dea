//===- FilesFuzzer.cpp - Any bytes read as a tensor, or are refused -------===//
//
// An input is a file and then two bytes, which choose its format and the
// options. What is read must also survive being written and read again.
//
//===----------------------------------------------------------------------===//

#include "insum/IO/Files.h"
#include "insum/Support/Error.h"
#include <filesystem>
#include <fstream>

using namespace insum;

namespace {

struct ScratchFolder {
  std::string path = std::filesystem::temp_directory_path() / "insum-XXXXXX";

  ScratchFolder() {
    if (!mkdtemp(path.data()))
      fail("cannot create ", path);
  }
  ~ScratchFolder() { std::filesystem::remove_all(path); }
};

} // namespace

static ReadOptions chooseOptions(uint8_t type, uint8_t bits) {
  ReadOptions options;
  constexpr DType others[] = {DType::I32, DType::I64, DType::C64, DType::C128};
  if (type & 64)
    options.dtype = type & 128 ? others[bits & 3] : DType(bits & 3);
  if (bits & 4)
    options.shape = {3, 4};
  if (bits & 8)
    options.indexBase = bits >> 7;
  if (bits & 16)
    options.header = bits >> 7;
  if (bits & 32)
    options.columns = {1, 0, 3};
  options.decimalComma = bits & 64;
  return options;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const ScratchFolder folder;
  static const char *const endings[] = {".mtx", ".tns",  ".csv",   ".npy",
                                        ".npz", ".smtx", ".cites", ".table",
                                        ".tar", ".zip"};
  if (size < 2)
    return -1;
  size -= 2;
  std::string path =
      folder.path + "/input" + endings[data[size] % std::size(endings)];
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char *>(data), size);

  FileTensor tensor;
  try {
    tensor = readFile(path, chooseOptions(data[size], data[size + 1]));
  } catch (const Error &) {
    return 0;
  }
  std::string copy = folder.path + (tensor.coords ? "/copy.tns" : "/copy.npy");
  // FROSTT has no complex values.
  if (tensor.coords && isComplex(tensor.values.dtype))
    tensor.values = getPart(tensor.values, 1);
  writeFile(copy, tensor);
  FileTensor again = readFile(copy);
  if (again.shape != tensor.shape || again.values.shape != tensor.values.shape)
    __builtin_trap();
  return 0;
}
