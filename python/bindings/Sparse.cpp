//===- Sparse.cpp - The base of insum.SparseTensor ------------------------===//

#include "Sparse.h"

#include "Queue.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

namespace insum::python {

using Use = Operands::Use;

static InsumSparseInfo getInfo(const Sparse &sparse) {
  WithoutGil released;
  InsumSparseInfo info;
  insumSparseDescribe(sparse.handle, &info);
  return info;
}

/// Builds `self` with `create`, which is given the queue of the values and the
/// place for the handle.
template <typename Create>
static void construct(Sparse *self, const Operands &operands, Create create) {
  Queue queue(operands);
  InsumSparse *handle;
  callLibrary(create, queue.get(), &handle);
  try {
    queue.finish();
  } catch (const nb::python_error &) {
    Sparse discarded(handle, {}, INSUM_HOST, InsumF32);
    throw;
  }
  const Operands::Source &values = operands.getSources().front();
  new (self) Sparse(handle, values.library, values.device,
                    operands.data()->array.dtype);
}

static void hold(Sparse *self, const Operands &operands) {
  const Operands::Source &values = operands.getSources().front();
  self->borrowed = values.view.is_valid() ? values.view : values.value;
}

/// `parts` are as `_convert.Arrays`. With a name, it is that operand of one
/// call.
static void createFromParts(Sparse *self, const nb::tuple &parts,
                            const std::vector<int64_t> &shape,
                            nb::handle valuesObject,
                            const std::vector<int64_t> &block,
                            nb::handle name) {
  Operands operands(3, Use::Compute);
  InsumSparseParts given = {};
  given.values = &operands.addArray("values", valuesObject);
  if (!parts[0].is_none())
    given.pointers = &operands.addArray("the pointers", parts[0]);
  given.indices =
      &operands.addArray(given.pointers ? "the indices" : "coords", parts[1]);
  given.mode = nb::cast<int32_t>(parts[2]);
  given.shape = shape.data();
  given.block = block.empty() ? nullptr : block.data();
  given.name = name.is_none() ? nullptr : getText(name, "the name");
  // The library reads a length and a block size for each sparse axis.
  size_t modes = given.pointers             ? 2
                 : given.indices->rank == 2 ? given.indices->shape[0]
                                            : -1;
  if (shape.size() != modes || (given.block && block.size() != modes))
    refuse(given.pointers
               ? "a compressed matrix must have two sparse axes"
               : "coords must have one row for each sparse axis of the shape");
  construct(self, operands, [&](const InsumQueue *queue, InsumSparse **result) {
    return insumSparseCreateFromParts(&given, queue, result);
  });
  self->block = block;
  if (given.name)
    hold(self, operands);
}

/// The coordinates are those of entries, even if they came in blocks.
static void create(Sparse *self, nb::handle coordsObject,
                   const std::vector<int64_t> &shape, nb::handle valuesObject,
                   const std::vector<int64_t> &block) {
  Operands operands(2, Use::Compute);
  const InsumArray &values = operands.addArray("values", valuesObject);
  const InsumArray &coords = operands.addArray("coords", coordsObject);
  // The library reads a length and a block size for each row of the coords.
  if (coords.rank != 2 || coords.shape[0] != int64_t(shape.size()) ||
      (!block.empty() && block.size() != shape.size()))
    refuse("coords must have one row for each sparse axis of the shape");
  construct(self, operands, [&](const InsumQueue *queue, InsumSparse **result) {
    return insumSparseCreate(&coords, shape.data(), &values,
                             block.empty() ? nullptr : block.data(), queue,
                             result);
  });
  self->block = block;
}

static void createWithValues(Sparse *self, const Sparse &pattern,
                             nb::handle valuesObject, bool borrows) {
  Operands operands(1, Use::Compute);
  const InsumArray &values = operands.addArray("values", valuesObject);
  construct(self, operands, [&](const InsumQueue *queue, InsumSparse **result) {
    return (borrows ? insumSparseBorrowValues : insumSparseWithValues)(
        pattern.handle, &values, queue, result);
  });
  self->block = pattern.block;
  if (borrows)
    hold(self, operands);
}

/// Leaves `made`, which only the extension has seen, without a tensor.
static void takeOver(Sparse *self, Sparse &made) {
  if (!nb::find(made).type().is(nb::type<Sparse>()) || !made.handle)
    refuse("expected the result of a statement");
  new (self) Sparse(std::exchange(made.handle, nullptr), made.library,
                    made.device, made.dtype);
}

nb::object adoptSparse(InsumSparse *handle, const Operands &operands,
                       const InsumOutputType &type) {
  return nb::cast(new Sparse(handle, nb::borrow(operands.getResultLibrary()),
                             type.device, type.dtype),
                  nb::rv_policy::take_ownership);
}

static nb::object copyValues(nb::pointer_and_handle<Sparse> self,
                             nb::handle library, int32_t device) {
  InsumSparseInfo info = getInfo(*self.p);
  InsumOutputType type = {
      {info.entries}, 1 + info.rank - info.modes, info.dtype, device};
  std::copy(info.shape + info.modes, info.shape + info.rank, type.shape + 1);

  Operands operands(2, Use::Compute);
  operands.addOutput("values", nb::none());
  operands.addInput("values", self.h);
  operands.allocateOutput("values", 0, type, library);
  Queue queue(operands);
  callLibrary(insumSparseCopyValues, self.p->handle, &operands.data()->array,
              queue.get());
  queue.finish();
  return operands.takeOutput(0);
}

namespace {
struct HostCopy {
  std::vector<char> bytes;
  std::vector<int64_t> shape;
  InsumDType dtype;
};
} // namespace

static nb::list pack(nb::pointer_and_handle<Sparse> self, nb::handle format) {
  Operands operands(1, Use::Inspect);
  operands.addInput("values", self.h);
  using Copies = std::vector<HostCopy>;
  auto *copies = new Copies;
  nb::capsule owner(
      copies, [](void *held) noexcept { delete static_cast<Copies *>(held); });
  InsumArrayCallback append = [](const InsumArray *array, void *context) {
    std::vector<int64_t> shape(array->shape, array->shape + array->rank);
    int64_t size =
        std::accumulate(shape.begin(), shape.end(), getItemSize(array->dtype),
                        std::multiplies());
    const auto *bytes = static_cast<const char *>(array->data);
    static_cast<Copies *>(context)->push_back(
        {{bytes, bytes + size}, shape, array->dtype});
  };
  callLibrary(insumSparsePack, self.p->handle, getText(format, "the format"),
              Queue(operands).get(), append, copies);

  nb::list result;
  for (HostCopy &copy : *copies)
    result.append(
        makeNumPyView({copy.bytes.data(), copy.shape.data(), nullptr,
                       int32_t(copy.shape.size()), copy.dtype, INSUM_HOST},
                      owner));
  return result;
}

void bindSparse(nb::module_ &module) {
  nb::class_<Sparse>(module, "Sparse")
      .def("__init__", createFromParts, nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg("name") = nb::none())
      .def("__init__", create)
      .def("__init__", createWithValues, nb::arg(), nb::arg(),
           nb::arg("borrows") = false)
      .def("__init__", takeOver)
      .def_ro("_library", &Sparse::library)
      .def_ro("_device", &Sparse::device)
      .def_ro("_block", &Sparse::block)
      .def("_describe",
           [](const Sparse &self) {
             InsumSparseInfo info = getInfo(self);
             return nb::make_tuple(makeShape(info.shape, info.rank), info.modes,
                                   info.entries, int(info.dtype), info.plans,
                                   info.planBytes);
           })
      .def("_get_coords",
           [](nb::pointer_and_handle<Sparse> self) {
             InsumArray coords;
             callLibrary(insumSparseGetCoords, self.p->handle, &coords);
             return makeNumPyView(coords, self.h);
           })
      .def("_get_format",
           [](const Sparse &self) {
             std::string format;
             {
               WithoutGil released;
               insumSparseGetFormat(self.handle, appendText, &format);
             }
             return makeText(format);
           })
      .def("_use_own_memory",
           [](Sparse &self) { insumSparseUseOwnMemory(self.handle); })
      .def("_copy_values", copyValues)
      .def("_pack", pack, nb::arg().none());
}

} // namespace insum::python
