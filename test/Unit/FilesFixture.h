//===- FilesFixture.h - A scratch folder for the tests of files -----------===//

#ifndef INSUM_TEST_UNIT_FILESFIXTURE_H
#define INSUM_TEST_UNIT_FILESFIXTURE_H

#include "insum/IO/Files.h"
#include "insum/Support/Error.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace insum::test {

using Options = std::vector<std::pair<const char *, const char *>>;

inline std::vector<double> getElements(const Array &array) {
  std::vector<double> elements(array.getNumElements());
  for (size_t at = 0; at < elements.size(); ++at)
    elements[at] =
        loadFloat(array.data + at * getBytes(array.dtype), array.dtype);
  return elements;
}

inline Array makeArray(DType type, const Shape &shape,
                       const std::vector<double> &elements) {
  Array array = Array::allocate(type, shape);
  for (size_t at = 0; at < elements.size(); ++at)
    storeFloat(array.data + at * getBytes(type), type, elements[at]);
  return array;
}

/// "2x2: 1 2 3 4" if dense, and "2x2: (0,1)=5" if sparse.
inline std::string describe(const FileTensor &tensor) {
  std::string text =
      formatShape(tensor.coords ? tensor.shape : tensor.values.shape) + ":";
  std::vector<double> values = getElements(tensor.values), coords;
  if (tensor.coords)
    coords = getElements(*tensor.coords);
  for (size_t entry = 0; entry < values.size(); ++entry) {
    text += ' ';
    for (size_t at = entry; at < coords.size(); at += values.size())
      text += concat(at == entry ? '(' : ',', int64_t(coords[at]));
    text += concat(tensor.coords ? ")=" : "", values[entry]);
  }
  return text;
}

/// Runs each test in an empty folder, so that messages have short paths.
class FilesFixture : public testing::Test {
protected:
  void SetUp() override {
    folder = testing::TempDir() + "insum-files-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    std::filesystem::current_path(folder);
  }
  void TearDown() override {
    std::filesystem::current_path(previous);
    std::filesystem::remove_all(folder);
  }

  static void save(const std::string &name, const std::string &bytes) {
    std::ofstream(name, std::ios::binary) << bytes;
  }
  static std::string load(const std::string &name) {
    std::ifstream stream(name, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  /// The message of what `body` throws, or nothing.
  template <typename Body>
  static std::string getRefusal(Body body) {
    try {
      body();
      return "";
    } catch (const Error &error) {
      return error.what();
    }
  }

  /// The description of the tensor in a file, or the refusal.
  static std::string readSaved(const std::string &name,
                               const Options &options = {}) {
    std::string description;
    std::string refusal = getRefusal([&] {
      ReadOptions parsed;
      for (auto [option, value] : options)
        parsed.set(option, value);
      description = describe(readFile(name, parsed));
    });
    return description + refusal;
  }
  static std::string read(const std::string &name, const std::string &bytes,
                          const Options &options = {}) {
    save(name, bytes);
    return readSaved(name, options);
  }

private:
  std::filesystem::path previous = std::filesystem::current_path();
  std::string folder;
};

inline testing::AssertionResult has(const std::string &text,
                                    const std::string &part) {
  if (text.find(part) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "'" << text.substr(0, 300) << "' lacks '" << part << "'";
}

} // namespace insum::test

#endif // INSUM_TEST_UNIT_FILESFIXTURE_H
