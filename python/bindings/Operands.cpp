//===- Operands.cpp - Python's arrays as the operands of one call ---------===//

#include "Operands.h"

#include "Sparse.h"

#include <algorithm>
#include <optional>

namespace insum::python {

//===----------------------------------------------------------------------===//
// The libraries of the warm path
//===----------------------------------------------------------------------===//

static WarmLibrary numpy;
static WarmTorch torch;
/// PyTorch's library, with or without an exchange table, and the functions that
/// say whether autocast, determinism or a tracer is on.
static nb::handle anyTorch;
static std::vector<nb::handle> &torchModes = *new std::vector<nb::handle>;
static nb::handle torchStrided;

/// Interned, so that looking them up compares no characters.
static struct {
  nb::handle arrayStruct, currentLevel, device, dtype, isInference, isNeg,
      layout, requiresGrad;
} names;

static nb::handle keep(nb::object object) { return object.release(); }

static nb::handle intern(const char *name) {
  return keep(take(PyUnicode_InternFromString(name)));
}

static nb::object getAttribute(nb::handle object, nb::handle name) {
  return take(PyObject_GetAttr(object.ptr(), name.ptr()));
}

static bool isAnyTorchModeOn() {
  return std::any_of(torchModes.begin(), torchModes.end(), [](nb::handle mode) {
    return PyObject_IsTrue(take(PyObject_CallNoArgs(mode.ptr())).ptr());
  });
}

const WarmTorch &getWarmTorch() { return torch; }

void warmNumPy(nb::handle library, nb::handle module) {
  names = {intern("__array_struct__"), intern("_current_level"),
           intern("device"),           intern("dtype"),
           intern("is_inference"),     intern("is_neg"),
           intern("layout"),           intern("requires_grad")};
  numpy = {library.inc_ref(), keep(module.attr("ndarray")),
           keep(module.attr("empty")), keep(library.attr("dtypes"))};
}

void warmTorch(nb::handle library, nb::handle module) {
  for (nb::handle mode : library.attr("modes"))
    torchModes.push_back(mode.inc_ref());
  anyTorch = library.inc_ref();
  torchStrided = keep(module.attr("strided"));
  nb::object type = module.attr("Tensor");
  nb::object table = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  nb::object forwardMode = module.attr("autograd").attr("forward_ad");
  if (!PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") ||
      !nb::hasattr(forwardMode, names.currentLevel))
    return;
  auto *exchange = static_cast<const dlpack::Exchange *>(
      PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  while (exchange && exchange->major != dlpack::kMajorVersion)
    exchange = exchange->older;
  if (!exchange || !exchange->view)
    return;
  torch = {{library.inc_ref(), keep(type), keep(module.attr("empty")),
            keep(library.attr("dtypes"))},
           exchange,
           keep(module.attr("nn").attr("Parameter")),
           keep(forwardMode),
           keep(module.attr("is_grad_enabled")),
           keep(module.attr("is_inference_mode_enabled")),
           keep(module.attr("_C").attr("_increment_version"))};
}

/// The exchange table can allocate too, but its tensors only borrow their
/// storage: they cannot be resized, and `record_stream` ignores them.
static nb::object makeTorchTensor(nb::handle shape,
                                  const InsumOutputType &type) {
  static std::vector<nb::handle> options;
  constexpr size_t kNumTypes = std::size(dlpack::kTypes);
  size_t position = (type.device - INSUM_HOST) * kNumTypes + type.dtype;
  if (position >= options.size())
    options.resize(position + 1);
  if (!options[position]) {
    nb::dict keywords;
    keywords[names.dtype] = torch.dtypes[int(type.dtype)];
    keywords[names.device] = torch.library.attr("device")(type.device);
    options[position] = keywords.release();
  }
  // PyTorch parses the lengths fastest as separate arguments.
  nb::object arguments = type.rank ? nb::borrow(shape) : nb::make_tuple(shape);
  return take(PyObject_Call(torch.empty.ptr(), arguments.ptr(),
                            options[position].ptr()));
}

//===----------------------------------------------------------------------===//
// Reading one array
//===----------------------------------------------------------------------===//

static std::optional<InsumDType> findType(dlpack::Type type) {
  const auto *end = std::end(dlpack::kTypes);
  const auto *found = std::find(dlpack::kTypes, end, type);
  if (found == end)
    return std::nullopt;
  return InsumDType(found - dlpack::kTypes);
}

static std::string describe(dlpack::Type type) {
  std::string bits = std::to_string(type.bits);
  switch (type.code) {
  case dlpack::kInt:
    return "int" + bits;
  case dlpack::kUInt:
    return "uint" + bits;
  case dlpack::kComplex:
    return "complex" + bits;
  case dlpack::kBool:
    return "bool" + bits;
  default:
    return bits == "8" ? "float8 of another kind" : "float" + bits;
  }
}

static const dlpack::ManagedTensor *getVersioned(nb::handle capsule) {
  const char *name = "dltensor_versioned";
  if (!PyCapsule_IsValid(capsule.ptr(), name))
    return nullptr;
  return static_cast<const dlpack::ManagedTensor *>(
      PyCapsule_GetPointer(capsule.ptr(), name));
}

bool isWritable(nb::handle capsule) {
  using Managed = dlpack::ManagedTensor;
  const Managed *managed = getVersioned(capsule);
  return managed && managed->major == dlpack::kMajorVersion &&
         !(managed->flags & (Managed::kReadOnly | Managed::kCopied));
}

void Operands::setRank(const char *name, size_t position, int64_t rank) {
  if (rank > INSUM_MAX_RANK)
    refuse(std::string(name) + " has " + std::to_string(rank) +
           " axes, and the limit is " + std::to_string(INSUM_MAX_RANK));
  InsumArray &array = operands[position].array;
  array.rank = rank;
  array.shape = sources[position].shape;
  array.strides = sources[position].strides;
}

void Operands::readTensor(const char *name, size_t position,
                          const dlpack::Tensor &tensor) {
  Source &source = sources[position];
  InsumArray &array = operands[position].array;
  switch (tensor.device.device_type) {
  case dlpack::kCpu:
  case dlpack::kPinned:
    array.device = INSUM_HOST;
    break;
  case dlpack::kCuda:
  case dlpack::kManaged:
    array.device = tensor.device.device_id;
    break;
  default:
    refuse(std::string(name) + " is neither on the CPU nor on a CUDA device");
  }
  std::optional<InsumDType> dtype = findType(tensor.dtype);
  if (!dtype)
    refuse(nb::cast<nb::str>(nb::module_::import_("insum._errors")
                                 .attr("describe_bad_type")(
                                     name, makeText(describe(tensor.dtype))))
               .c_str());
  array.dtype = *dtype;
  array.data = static_cast<char *>(tensor.data) + tensor.byte_offset;
  // Copied, since another thread may reshape the tensor once the GIL is free.
  setRank(name, position, tensor.ndim);
  std::copy_n(tensor.shape, tensor.ndim, source.shape);
  if (tensor.strides)
    std::copy_n(tensor.strides, tensor.ndim, source.strides);
  else
    array.strides = nullptr;
}

bool Operands::readNumPy(const char *name, size_t position, nb::handle object,
                         Access access) {
  nb::object capsule = getAttribute(object, names.arrayStruct);
  const auto &from = *static_cast<const ArrayInterface *>(
      PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!(from.flags & ArrayInterface::kNativeOrder) ||
      (access == Access::Write && !(from.flags & ArrayInterface::kWritable)))
    return false;

  std::optional<InsumDType> dtype;
  if ((from.kind == 'f' || from.kind == 'i' || from.kind == 'c') &&
      from.itemSize <= 16)
    dtype = findType({from.kind == 'f'   ? dlpack::kFloat
                      : from.kind == 'i' ? dlpack::kInt
                                         : dlpack::kComplex,
                      uint8_t(from.itemSize * 8), 1});
  else if (from.kind == 'b')
    dtype = InsumBool;
  // An opaque type enters the table when Python first meets it.
  for (InsumDType opaque : {InsumBF16, InsumF8E4M3, InsumF8E5M2})
    if (!dtype &&
        getAttribute(object, names.dtype)
            .attr("type")
            .is(nb::getattr(numpy.dtypes[int(opaque)], "type", nb::none())))
      dtype = opaque;
  if (!dtype)
    return false;

  setRank(name, position, from.rank);
  Source &source = sources[position];
  for (int axis = 0; axis < from.rank; ++axis) {
    if (from.byteStrides[axis] % from.itemSize && from.shape[axis] > 1)
      return false;
    source.shape[axis] = from.shape[axis];
    source.strides[axis] = from.byteStrides[axis] / from.itemSize;
  }
  InsumArray &array = operands[position].array;
  array.data = from.data;
  array.dtype = *dtype;
  array.device = INSUM_HOST;
  return true;
}

bool Operands::readTorch(const char *name, size_t position, nb::handle object,
                         Access access) {
  // In forward mode any tensor may carry a tangent, which only Python can see.
  if (!sawTorch &&
      nb::cast<int>(getAttribute(torch.forwardMode, names.currentLevel)) >= 0)
    return false;
  sawTorch = true;

  // PyTorch takes milliseconds to refuse a sparse tensor, for the backtrace.
  if (!getAttribute(object, names.layout).is(torchStrided))
    return false;
  // Python decides whether an inference tensor may be written.
  if (access == Access::Write && object.attr(names.isInference)().is(Py_True) &&
      torch.isInferenceMode().is(Py_False))
    return false;
  dlpack::Tensor tensor;
  if (torch.exchange->view(object.ptr(), &tensor)) {
    PyErr_Clear();
    return false;
  }
  // Tensors of zeros and those of function transforms have no memory.
  if (!tensor.data && !std::count(tensor.shape, tensor.shape + tensor.ndim, 0))
    return false;
  // Python widens the integers that no kernel takes.
  if (!findType(tensor.dtype))
    return false;
  readTensor(name, position, tensor);
  if (isInteger(operands[position].array.dtype))
    return true;
  if (use == Use::Compute &&
      getAttribute(object, names.requiresGrad).is(Py_True) &&
      torch.isGradEnabled().is(Py_True))
    tracked = true;
  // DLPack cannot say that the values are the negatives of those in memory, or
  // their conjugates.
  return object.attr(names.isNeg)().is(Py_False) &&
         (tensor.dtype.code != dlpack::kComplex ||
          object.attr("is_conj")().is(Py_False));
}

bool Operands::readWarm(const char *name, size_t position, Access access) {
  Source &source = sources[position];
  nb::handle type = source.value.type();
  if (type.is(numpy.arrayType)) {
    source.library = nb::borrow(numpy.library);
    return readNumPy(name, position, source.value, access);
  }
  if (type.is(torch.arrayType) || type.is(torch.parameterType)) {
    source.library = nb::borrow(torch.library);
    return readTorch(name, position, source.value, access);
  }
  return false;
}

bool Operands::readSparseOrNumber(size_t position, nb::handle value) {
  Source &source = sources[position];
  InsumOperand &operand = operands[position];
  if (PyFloat_CheckExact(value.ptr())) {
    source.number = PyFloat_AsDouble(value.ptr());
    operand.array = {&source.number, source.shape, nullptr, 0,
                     InsumF64,       INSUM_HOST};
    return true;
  }
  if (PyLong_Check(value.ptr()) && nb::try_cast(value, source.integer)) {
    operand.array = {&source.integer, source.shape, nullptr, 0,
                     InsumI64,        INSUM_HOST};
    return true;
  }
  if (!nb::isinstance<Sparse>(value))
    return false;
  // A tensor that follows its values has no snapshot until Python takes one,
  // either for this call or for the one that insum._torch makes instead.
  if (!nb::inst_ready(value)) {
    if (use != Use::Compute || !torch.library ||
        (torch.isGradEnabled().is(Py_False) && !isAnyTorchModeOn()))
      return false;
    operand = {InsumOperandSparse, {}, nullptr};
    tracked = true;
    return true;
  }
  const auto &sparse = nb::cast<const Sparse &>(value);
  operand = {InsumOperandSparse, {}, sparse.handle};
  operand.array.device = sparse.device;
  operand.array.dtype = sparse.dtype;
  source.library = sparse.library;
  return true;
}

void Operands::readView(const char *name, size_t position) {
  Source &source = sources[position];
  PyObject *view = source.view.ptr();
  // The capsule is held rather than consumed, so it frees the tensor itself.
  if (const dlpack::ManagedTensor *managed = getVersioned(view)) {
    if (managed->major != dlpack::kMajorVersion)
      refuse(std::string(name) + " uses DLPack " +
             std::to_string(managed->major) + ", which is not supported");
    return readTensor(name, position, managed->tensor);
  }
  if (PyCapsule_IsValid(view, "dltensor"))
    return readTensor(
        name, position,
        *static_cast<dlpack::Tensor *>(PyCapsule_GetPointer(view, "dltensor")));

  if (PyTuple_CheckExact(view)) {
    nb::object shape = source.view[1], byteStrides = source.view[2];
    setRank(name, position, nb::len(shape));
    InsumArray &array = operands[position].array;
    array.data = PyLong_AsVoidPtr(nb::object(source.view[0]).ptr());
    array.dtype = InsumDType(nb::cast<int>(source.view[3]));
    array.device = nb::cast<int32_t>(source.view[4]);
    for (int32_t axis = 0; axis < array.rank; ++axis) {
      source.shape[axis] = nb::cast<int64_t>(shape[axis]);
      source.strides[axis] =
          nb::cast<int64_t>(byteStrides[axis]) / getItemSize(array.dtype);
    }
    return;
  }
  if (source.view.type().is(numpy.arrayType)
          ? !readNumPy(name, position, view, Access::Read)
          : !readSparseOrNumber(position, view))
    refuse(std::string(name) + " does not describe its memory");
}

void Operands::readShape(const char *name, size_t position, nb::handle shape) {
  setRank(name, position, nb::len(shape));
  for (int32_t axis = 0; axis < operands[position].array.rank; ++axis) {
    nb::object length = nb::steal(PyNumber_Index(shape[axis].ptr()));
    if (!length.is_valid() ||
        !nb::try_cast(length, sources[position].shape[axis])) {
      PyErr_Clear();
      refuse("the shape of " + std::string(name) +
             " must have 64-bit integers, but it is " +
             nb::repr(shape).c_str());
    }
  }
  operands[position].array.strides = nullptr;
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

/// Looks up a function of the package once. A static initializer would hold its
/// guard while the import lets go of the GIL.
static nb::handle find(nb::handle &cache, const char *module,
                       const char *name) {
  if (!cache)
    cache = keep(nb::module_::import_(module).attr(name));
  return cache;
}

template <typename... Arguments>
static nb::object callUntraced(nb::handle function, Arguments... arguments) {
  static nb::handle getCaller;
  return find(getCaller, "insum._tracing", "get_caller")()(function,
                                                           arguments...);
}

Operands::Operands(size_t capacity, Use use) : use(use) {
  sources.reserve(capacity);
  operands.reserve(capacity);
}

void Operands::append(nb::handle value) {
  sources.emplace_back().value = nb::borrow(value);
  operands.push_back({InsumOperandDense, {}, nullptr});
}

void Operands::setClaim(size_t position, bool isOutput) {
  Source &source = sources[position];
  const InsumOperand &operand = operands[position];
  source.device = operand.array.device;
  if (!source.library.is_valid())
    return;
  // Each reason outweighs all that follow it.
  for (bool reason :
       {source.library.is(getXlaLibrary()), source.device != INSUM_HOST,
        isOutput, operand.array.rank > 0, operand.kind == InsumOperandSparse,
        !source.library.is(numpy.library), true})
    source.claim = source.claim * 2 + reason;
}

const InsumOperand &Operands::addInput(const char *name, nb::handle value) {
  size_t position = sources.size();
  append(value);
  if (!readWarm(name, position, Access::Read) &&
      !readSparseOrNumber(position, value)) {
    static nb::handle lend;
    nb::object lent = callUntraced(find(lend, "insum._operands", "lend_input"),
                                   name, value, use == Use::Compute);
    sources[position].library = lent[0];
    sources[position].view = lent[1];
    readView(name, position);
  }
  setClaim(position, /*isOutput=*/false);
  return operands[position];
}

const InsumArray &Operands::addArray(const char *name, nb::handle value) {
  const InsumOperand &operand = addInput(name, value);
  if (operand.kind != InsumOperandDense)
    refuse(std::string(name) + " must be dense, not sparse");
  return operand.array;
}

void Operands::addFresh(const char *name, nb::handle value) {
  addArray(name, value);
  operands.back().kind = InsumOperandFresh;
}

void Operands::addAbsent() {
  append(nb::none());
  operands.back().kind = InsumOperandAbsent;
}

void Operands::keepIntegers(const std::vector<int32_t> &factors) const {
  nb::handle rounded;
  for (int32_t tensor : factors) {
    if (operands[tensor].kind != InsumOperandAbsent &&
        isInteger(operands[tensor].array.dtype))
      continue;
    if (!PyLong_Check(sources[tensor].value.ptr()))
      return;
    rounded = sources[tensor].value;
  }
  if (rounded)
    refuse(std::string("the integer ") + nb::str(rounded).c_str() +
           " overflows i64; pass a float to have it rounded");
}

void Operands::addOutput(const char *name, nb::handle value) {
  size_t position = sources.size();
  append(value);
  if (!value || value.is_none() || PyTuple_Check(value.ptr())) {
    operands[position].kind = InsumOperandAbsent;
    operands[position].array.device = INSUM_HOST;
    if (value && !value.is_none())
      readShape(name, position, value);
    return;
  }
  bool writes = use == Use::Compute;
  if (!readWarm(name, position, writes ? Access::Write : Access::Read)) {
    static nb::handle lend;
    nb::object lent = callUntraced(find(lend, "insum._operands", "lend_output"),
                                   name, value, writes);
    sources[position].library = lent[0];
    sources[position].view = lent[1];
    sources[position].deliver = lent[2];
    readView(name, position);
  }
  setClaim(position, /*isOutput=*/true);
}

bool Operands::needsTorch() const {
  auto isTorch = [](const Source &source) {
    return anyTorch && source.library.is(anyTorch);
  };
  return tracked || (std::any_of(sources.begin(), sources.end(), isTorch) &&
                     isAnyTorchModeOn());
}

const Operands::Source &Operands::getLeader() const {
  return *std::max_element(
      sources.begin(), sources.end(),
      [](const Source &a, const Source &b) { return a.claim < b.claim; });
}

nb::handle Operands::getResultLibrary() const {
  const nb::object &library = getLeader().library;
  return library.is_valid() ? nb::handle(library) : numpy.library;
}

void Operands::allocateOutput(const char *name, size_t position,
                              const InsumOutputType &type, nb::handle library) {
  if (!library)
    library = getResultLibrary();
  Source &source = sources[position];
  source.library = nb::borrow(library);
  nb::tuple shape = makeShape(type.shape, type.rank);
  try {
    if (library.is(numpy.library) && !isOpaque(type.dtype)) {
      source.value = numpy.empty(shape, numpy.dtypes[int(type.dtype)]);
      readNumPy(name, position, source.value, Access::Write);
    } else if (library.is(torch.library)) {
      source.value = makeTorchTensor(shape, type);
      dlpack::Tensor tensor;
      if (torch.exchange->view(source.value.ptr(), &tensor))
        throw nb::python_error();
      readTensor(name, position, tensor);
    } else {
      source.value = library.attr("empty")(shape, int(type.dtype), type.device);
      source.view = library.attr("view")(name, source.value);
      readView(name, position);
    }
  } catch (nb::python_error &error) {
    // On a GPU, callers catch their own library's error to retry with less.
    if (type.device != INSUM_HOST || !error.matches(PyExc_Exception))
      throw;
    std::string message = "cannot allocate " + std::string(name) +
                          " with the shape " + nb::repr(shape).c_str() + ": " +
                          nb::str(error.value()).c_str();
    error.restore();
    refuse(message);
  }
  operands[position].kind = InsumOperandFresh;
  setClaim(position, /*isOutput=*/true);
}

nb::object Operands::takeOutput(size_t position) {
  Source &source = sources[position];
  if (source.deliver.is_valid())
    return callUntraced(source.deliver);
  // Autograd relies on this to notice that a saved tensor has changed.
  if (operands[position].kind == InsumOperandDense &&
      source.library.is(torch.library))
    torch.incrementVersion(nb::make_tuple(source.value));
  return std::move(source.value);
}

} // namespace insum::python
