// What makes a Python process a worker.

#include "python/src/conversions.hpp"
#include "runtime/worker/actors/python_host.hpp"
#include "runtime/worker/in_service.hpp"

#include <regroup/inspect.hpp>

#include <dlfcn.h>
#include <sys/prctl.h>

#include <csignal>

namespace regroup::python {
namespace {

using runtime::actor_reply;
using runtime::seen_buffer;

/// Shares the ownership of an actor's memory in this worker.
struct site {
  std::shared_ptr<runtime::actor_site> own;
};

/// Passes a worker's work on to `regroup._worker.Host`, which answers as `actor_reply` does.
class interpreter final : public runtime::python_host {
public:
  explicit interpreter(nb::handle host) : host_{host} {}

  actor_reply load(runtime::module_id actor, std::shared_ptr<runtime::actor_site> own,
                   std::string_view image) override {
    const nb::gil_scoped_acquire locked;
    return reply_of(host_.attr("load")(actor, site{std::move(own)}, to_bytes(image)));
  }

  actor_reply call(runtime::module_id actor, std::string_view message,
                   std::span<const regroup_buffer> arguments) override {
    const nb::gil_scoped_acquire locked;
    nb::list buffers;
    for (const auto& each : arguments)
      buffers.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(each.data),
                                    to_python(name_of(static_cast<dtype>(each.type))), each.count));
    return reply_of(host_.attr("call")(actor, to_bytes(message), buffers));
  }

  void unload(runtime::module_id actor) override {
    const nb::gil_scoped_acquire locked;
    host_.attr("unload")(actor);
  }

private:
  static actor_reply reply_of(const nb::object& answer) {
    actor_reply reply{.stuck = nb::cast<bool>(answer[2])};
    read(answer[0], reply.bytes);
    if (!answer[1].is_none())
      read(answer[1], reply.error.emplace());
    return reply;
  }

  nb::handle host_;
};

/// The template loads the library, so that no upgrade reaches its workers.
const runtime::in_service* worker_code() {
  static void* const library = ::dlopen((find_worker() + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "regroup_in_service") : nullptr;
  if (entry == nullptr) // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's is per thread
    throw std::runtime_error{::dlerror()};
  return reinterpret_cast<decltype(&regroup_in_service)>(entry)();
}

void serve(int socket, int parent, nb::handle host) {
  interpreter python{host};
  const auto* code = worker_code();
  const nb::gil_scoped_release unlocked;
  code->serve_python(socket, parent, python);
}

std::byte* at(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address); // NOLINT(performance-no-int-to-ptr)
}

nb::object make(const site& self, nb::handle name, nb::handle type, std::uint64_t count,
                std::uint8_t role) {
  std::string text;
  dtype element{};
  read(name, text);
  read(type, element);
  const auto made = [&] {
    const nb::gil_scoped_release unlocked;
    return self.own->make(text, element, count, runtime::actor_role{role});
  }();
  return made ? nb::cast(*made, nb::rv_policy::copy) : to_python(made.error());
}

/// Returns the addresses of all that the containers hold, which tell whether any has changed.
/// Python would touch each item, and after a call all are out of the cache.
nb::bytes identities(const nb::list& containers) {
  const std::span given{PySequence_Fast_ITEMS(containers.ptr()), containers.size()};
  for (const auto* each : given)
    __builtin_prefetch(each);
  std::vector<const void*> all;
  all.reserve(4 * given.size());
  for (const nb::handle each : given) {
    const bool is_dict = nb::isinstance<nb::dict>(each);
    if (is_dict && PyDict_GET_SIZE(each.ptr()) == 0)
      continue;
    all.insert(all.end(), {nullptr, each.ptr()});
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; is_dict && PyDict_Next(each.ptr(), &at, &key, &value) != 0;)
      all.insert(all.end(), {key, value});
    if (!PyDict_CheckExact(each.ptr())) { // An OrderedDict keeps its order apart from its items.
      for (const auto item : each)
        all.push_back(item.ptr());
    }
  }
  return nb::bytes{static_cast<const void*>(all.data()), std::span{all}.size_bytes()};
}

} // namespace

void bind_worker(nb::module_& to) {
  using runtime::actor_place;
  to.def("serve", serve);
  to.def("identities", identities);
  to.def("load_worker", [] { worker_code(); });
  to.def("end_with_parent", [] { ::prctl(PR_SET_PDEATHSIG, SIGKILL); });
  nb::class_<seen_buffer>(to, "SeenBuffer")
      .def_ro("count", &seen_buffer::count)
      .def_prop_ro("address", [](const seen_buffer& self) {
        return reinterpret_cast<std::uintptr_t>(self.memory.get());
      });
  nb::class_<actor_place>(to, "Place")
      .def_ro("rank", &actor_place::rank)
      .def_ro("member", &actor_place::member)
      .def_ro("members", &actor_place::members)
      .def_ro("device", &actor_place::device)
      .def_ro("creates", &actor_place::creates)
      .def_ro("first", &actor_place::first)
      .def_ro("restored", &actor_place::restored)
      .def_ro("group", &actor_place::group)
      .def_ro("group_file", &actor_place::group_file);
  nb::class_<site>(to, "Site")
      .def("place", [](const site& self) { return self.own->place(); })
      .def("find",
           [](const site& self, nb::handle name) {
             std::string text;
             read(name, text);
             const auto found = self.own->find(text);
             return found ? nb::cast(*found, nb::rv_policy::copy) : nb::none();
           })
      .def("make", make)
      .def("read",
           [](const site& self, std::uintptr_t from, std::size_t bytes) {
             std::string data(bytes, '\0');
             self.own->copy(reinterpret_cast<std::byte*>(data.data()), at(from), bytes);
             return to_bytes(data);
           })
      .def("write",
           [](const site& self, std::uintptr_t into, const nb::bytes& data) {
             self.own->copy(at(into), static_cast<const std::byte*>(data.data()), data.size());
           })
      .def(
          "synchronize", [](const site& self) { self.own->synchronize(); },
          nb::call_guard<nb::gil_scoped_release>());
}

} // namespace regroup::python
