//===- Xla.cpp - The handler that XLA calls for a statement ---------------===//
//
// The layouts are those of XLA's foreign function interface, which within a
// major version only gains fields at their ends. They are declared here so that
// one build serves every jaxlib, and needs none.
//
//===----------------------------------------------------------------------===//

#include "Operands.h"

namespace insum::python {

namespace {
struct Header {
  size_t size;
  struct Extension *extension = nullptr;
};

struct Version {
  Header header;
  int major, minor;
};

/// The one extension that a handler must answer, before it is first called.
struct Extension {
  static constexpr int kMetadata = 1;
  size_t size;
  int type;
  Extension *next;
  struct {
    size_t size;
    Version version;
    uint32_t traits;
  } *metadata;
};

struct Message {
  static constexpr int kInvalidArgument = 3;
  Header header{sizeof(Message)};
  const char *text;
  int code = kInvalidArgument;
};

template <typename Answer>
struct Question {
  Header header{sizeof(Question)};
  void *context;
  Answer answer{};
};

struct Api {
  Header header;
  Version version;
  void *internal;
  void *(*createError)(Message *);
  void *unused[3];
  void *(*getStream)(Question<void *> *);
  void *unusedToo[12];
  void *(*getDevice)(Question<int32_t> *);
};

struct Buffer {
  Header header;
  int dtype;
  void *data;
};

struct Buffers {
  Header header;
  int64_t count;
  int *types;
  Buffer **all;
};

struct Text {
  const char *data;
  size_t length;
};

struct Frame {
  Header header;
  const Api *api;
  void *context;
  int stage;
  Buffers arguments, results;
  struct {
    Header header;
    int64_t count;
    int *types;
    Text **names, **texts;
  } attributes;
};
} // namespace

static nb::handle xla;

nb::handle getXlaLibrary() { return xla; }

static void *fail(const Frame &frame, const char *text) {
  Message message;
  message.text = text;
  return frame.api->createError(&message);
}

static nb::list listAddresses(const Buffers &buffers) {
  nb::list addresses;
  for (int64_t at = 0; at < buffers.count; ++at)
    addresses.append(reinterpret_cast<uintptr_t>(buffers.all[at]->data));
  return addresses;
}

template <bool onGpu>
static void *handle(Frame *frame) {
  if (Extension *asked = frame->header.extension;
      asked && asked->type == Extension::kMetadata) {
    // XLA refuses another major version, and in time any fixed minor one.
    asked->metadata->version = frame->api->version;
    asked->metadata->version.major = 0;
    asked->metadata->traits = 0;
    return nullptr;
  }
  Question<void *> stream;
  Question<int32_t> device;
  stream.context = device.context = frame->context;
  device.answer = INSUM_HOST;
  if (void *error = onGpu ? frame->api->getStream(&stream) : nullptr)
    return error;
  if (void *error = onGpu ? frame->api->getDevice(&device) : nullptr)
    return error;

  nb::gil_scoped_acquire gil;
  if (!gil)
    return fail(*frame, "Python has ended");
  try {
    const Text &key = *frame->attributes.texts[0];
    xla.attr("run")(nb::str(key.data, key.length),
                    listAddresses(frame->arguments),
                    listAddresses(frame->results), device.answer,
                    reinterpret_cast<uintptr_t>(stream.answer));
    return nullptr;
  } catch (const nb::python_error &error) {
    return fail(*frame, nb::str(error.value()).c_str());
  }
}

void bindXla(nb::module_ &module) {
  module.def("make_xla_handlers", [](nb::handle library) {
    xla = library.inc_ref();
    return nb::make_tuple(nb::capsule(reinterpret_cast<void *>(handle<false>)),
                          nb::capsule(reinterpret_cast<void *>(handle<true>)));
  });
}

} // namespace insum::python
