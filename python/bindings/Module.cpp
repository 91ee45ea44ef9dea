//===- Module.cpp - insum._core -------------------------------------------===//

#include "Queue.h"

#include "insum-c/Files.h"
#include "insum-c/Voxels.h"

#include <nanobind/stl/vector.h>

using namespace insum::python;

/// Gives the coordinates, or None for a dense tensor, the values, the shape,
/// and the names of the nodes as bytes.
static nb::tuple readFile(const nb::bytes &path, const nb::dict &options) {
  std::vector<InsumOption> list = getOptions(options);
  InsumFile *file;
  callLibrary(insumFileRead, path.c_str(), list.data(), list.size(), &file);
  nb::capsule owner(file, [](void *held) noexcept {
    insumFileDestroy(static_cast<InsumFile *>(held));
  });
  InsumFileContents contents;
  insumFileGetContents(file, &contents);
  nb::list names;
  const char *const *own = insumFileGetNames(file);
  for (int64_t node = 0; own && node < contents.shape[0]; ++node)
    names.append(nb::bytes(own[node]));
  return nb::make_tuple(contents.modes ? makeNumPyView(contents.coords, owner)
                                       : nb::none(),
                        makeNumPyView(contents.values, owner),
                        makeShape(contents.shape, contents.modes), names);
}

/// `coords` is None for a dense tensor.
static void writeFile(const nb::bytes &path, nb::handle format,
                      nb::handle coords, const std::vector<int64_t> &shape,
                      nb::handle values) {
  Operands operands(2, Operands::Use::Inspect);
  InsumFileContents contents = {int32_t(shape.size()),
                                shape.data(),
                                {},
                                operands.addArray("the tensor", values)};
  if (!coords.is_none())
    contents.coords = operands.addArray("coords", coords);
  callLibrary(insumFileWriteAs, path.c_str(),
              format.is_none() ? nullptr : getText(format, "format"),
              &contents);
}

static void runProgram(nb::handle ir, const nb::dict &options,
                       const nb::sequence &arrays) {
  std::vector<InsumOption> list = getOptions(options);
  nb::tuple held(arrays);
  Operands operands(held.size(), Operands::Use::Compute);
  std::vector<InsumArray> arguments;
  for (nb::handle array : held)
    arguments.push_back(operands.addArray("an argument", array));
  callLibrary(insumRunProgram, getText(ir, "the program"), list.data(),
              list.size(), arguments.data(), arguments.size());
}

static void findNeighbours(nb::handle voxelsObject, nb::handle centresObject,
                           const std::vector<int64_t> &sizes,
                           nb::handle neighboursObject, nb::handle keysObject,
                           nb::handle repeatObject) {
  Operands operands(5, Operands::Use::Compute);
  const InsumArray &voxels = operands.addArray("coords", voxelsObject);
  const InsumArray &centres = operands.addArray("centres", centresObject);
  const InsumArray &neighbours =
      operands.addArray("neighbours", neighboursObject);
  const InsumArray &keys = operands.addArray("keys", keysObject);
  const InsumArray &repeat = operands.addArray("repeat", repeatObject);
  if (voxels.rank != 2 || voxels.shape[1] != int64_t(sizes.size()))
    refuse("the kernel must have a size for each axis");
  Queue queue(operands);
  callLibrary(insumEnqueueNeighbours, &voxels, &centres, sizes.data(),
              &neighbours, &keys, &repeat, queue.get());
  queue.finish();
}

static void findOutputs(nb::handle voxelsObject,
                        const std::vector<int64_t> &windows,
                        nb::handle keysObject, nb::handle summaryObject) {
  Operands operands(3, Operands::Use::Compute);
  const InsumArray &voxels = operands.addArray("coords", voxelsObject);
  const InsumArray &keys = operands.addArray("keys", keysObject);
  const InsumArray &summary = operands.addArray("summary", summaryObject);
  if (voxels.rank != 2 || 4 * voxels.shape[1] != int64_t(windows.size()))
    refuse("the kernel must have a window for each axis");
  Queue queue(operands);
  callLibrary(insumEnqueueOutputs, &voxels, windows.data(), &keys, &summary,
              queue.get());
  queue.finish();
}

static nb::tuple describeGpu(int32_t device) {
  const char *name, *arch;
  callLibrary(insumDescribeGpu, device, &name, &arch);
  return nb::make_tuple(name, arch);
}

NB_MODULE(_core, module) {
  // The warm path keeps its references for good, and so do daemon threads.
  nb::set_leak_warnings(false);
  handleSignalsInCalls();
  bindSparse(module);
  bindStatement(module);
  bindXla(module);
  module.attr("version") = insumGetVersion();
  module.def("describe_gpu", describeGpu)
      .def("find_neighbours", findNeighbours)
      .def("find_outputs", findOutputs)
      .def("is_writable", isWritable, nb::arg().none())
      .def("read_file", readFile)
      .def("run_program", runProgram, nb::arg("ir"), nb::arg("options"),
           nb::arg("arrays"))
      .def("synchronize", [] { callLibrary(insumSynchronize); })
      .def("warm_numpy", warmNumPy)
      .def("warm_torch", warmTorch)
      .def("write_file", writeFile, nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg(), nb::arg());
}
