// The extension's entry point, and the handles that Python holds as they are.

#include "python/src/conversions.hpp"

#include <regroup/inspect.hpp>

#include <nanobind/ndarray.h>

namespace regroup::python {
namespace {

using namespace nb::literals;

template <class T>
T parsed(nb::handle from) {
  T made{};
  read(from, made);
  return made;
}

void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr)
}

/// Returns a DLPack producer that keeps `owner` alive. `code` is DLPack's for the type.
nb::object export_memory(nb::handle owner, std::uintptr_t address, std::uint8_t code,
                         std::uint8_t bits, const nb::tuple& shape, int device, bool read_only) {
  std::vector<std::size_t> sizes;
  for (const auto size : shape)
    sizes.push_back(nb::cast<std::size_t>(size));
  const auto make = [&]<class Array>(std::type_identity<Array>) -> nb::object {
    const int kind = device == host_memory ? nb::device::cpu::value : nb::device::cuda::value;
    return Array{pointer_to(address),
                 sizes.size(),
                 sizes.data(),
                 owner,
                 nullptr,
                 nb::dlpack::dtype{code, bits, 1},
                 kind,
                 std::max(device, 0)}
        .cast(nb::rv_policy::reference);
  };
  return read_only ? make(std::type_identity<nb::ndarray<nb::array_api, nb::ro>>{})
                   : make(std::type_identity<nb::ndarray<nb::array_api>>{});
}

template <class Code>
void bind_code(nb::module_& to, const char* name, const char* doc) {
  nb::class_<Code>(to, name, doc)
      .def("__getitem__",
           [](const Code& code, nb::handle routine) { return code[parsed<std::string>(routine)]; })
      .def("names", [](const Code& code) {
        nb::list all;
        for (const auto& each : code.names())
          all.append(to_python(each));
        return all;
      });
}

any_buffer slice_by_values(const any_buffer& whole, const variable_size& offset,
                           const variable_size& count) {
  return slice(whole, offset, count);
}

template <class Size>
void bind_arithmetic(nb::class_<Size> to) {
  for (const auto* name : {"__add__", "__radd__"})
    to.def(
        name, [](const Size& self, const variable_size& other) { return self + other; },
        nb::is_operator());
  for (const auto* name : {"__mul__", "__rmul__"})
    to.def(
        name, [](const Size& self, std::size_t factor) { return self * factor; },
        nb::is_operator());
}

void bind_buffers(nb::module_& to) {
  nb::class_<any_buffer>(
      to, "Buffer", "Elements on one rank. The last handle frees them, unless they have a name.")
      .def_prop_ro("rank", &any_buffer::rank)
      .def_prop_ro("type", [](const any_buffer& self) { return to_python(name_of(self.type())); })
      .def_prop_ro("count", &any_buffer::count)
      .def_prop_ro("nbytes", &any_buffer::bytes)
      .def("slice", &any_buffer::slice, "offset"_a, "count"_a,
           "Returns a part that shares the memory.")
      .def("slice", slice_by_values, "offset"_a, "count"_a)
      .def(
          "__eq__",
          [](const any_buffer& self, const any_buffer& other) { return self.id() == other.id(); },
          nb::is_operator())
      .def("__hash__", [](const any_buffer& self) { return self.id().allocation.serial; })
      .def("__repr__", [](const any_buffer& self) {
        return nb::str("<Buffer of {} {} on rank {}>")
            .format(self.count(), to_python(name_of(self.type())), self.rank());
      });
  nb::class_<host_buffer, any_buffer>(to, "HostBuffer", "A buffer in this process's memory.")
      .def("slice", &host_buffer::slice, "offset"_a, "count"_a)
      .def("slice", slice_by_values, "offset"_a, "count"_a)
      .def(
          "array",
          [](nb::handle self) {
            const auto address =
                reinterpret_cast<std::uintptr_t>(nb::cast<const host_buffer&>(self).data().data());
            return nb::module_::import_("regroup._memory").attr("host_array")(self, address);
          },
          "Returns the elements as a NumPy array, with no copy.");
  nb::class_<leased_buffer>(to, "Lease")
      .def_prop_ro(
          "address",
          [](const leased_buffer& self) { return reinterpret_cast<std::uintptr_t>(self.data()); })
      .def_prop_ro("device", &leased_buffer::device)
      .def("end",
           [](const leased_buffer& self, std::uintptr_t stream) { self.end(pointer_to(stream)); });
  to.def("reply_target", [](const any_buffer& from) { return into_reply(from).to; });
  to.def("export_memory", export_memory);
  to.def(
      "buffer_parameter",
      [](std::size_t index, rank_id rank, nb::handle type, std::size_t count) {
        return buffer_parameter(index, rank, parsed<dtype>(type), count);
      },
      "index"_a, "rank"_a, "type"_a, "count"_a, "Stands, in a sequence, for buffers[index].");
}

} // namespace

void bind_handles(nb::module_& to) {
  bind_buffers(to);
  to.attr("version") = to_python(version());
  nb::class_<chain>(to, "Chain", "Its requests run one after another, and none after a failure.")
      .def("__init__", [](chain* self) { new (self) chain{chain::create()}; });
  bind_arithmetic(
      nb::class_<value_parameter>(to, "ValueParameter", "Stands, in a sequence, for values[index].")
          .def(nb::init<std::size_t>(), "index"_a));
  bind_arithmetic(
      nb::class_<variable_size>(to, "VariableSize", "A sum of multiples of value parameters.")
          .def(nb::init_implicit<std::size_t>())
          .def(nb::init_implicit<value_parameter>()));
  nb::class_<premul_sum>(to, "PremulSum").def("__init__", [](premul_sum* self, nb::handle scalars) {
    new (self) premul_sum{parsed<std::vector<scalar>>(scalars)};
  });
  nb::class_<sequence>(to, "Sequence", "Steps from regroup.steps that run as one request.")
      .def(
          "__init__",
          [](sequence* self, nb::handle steps) {
            new (self) sequence{parsed<std::vector<sequence::step>>(steps)};
          },
          "steps"_a);
  std::ignore = nb::class_<kernel>(to, "Kernel", "A kernel of a Module.");
  std::ignore = nb::class_<task_function>(to, "Task", "A task of a Library.");
  bind_code<gpu_module>(to, "Module", "Loaded GPU code. Index it by a kernel's name.");
  bind_code<task_library>(to, "Library", "A loaded task library. Index it by a task's name.");
}

} // namespace regroup::python

// NOLINTNEXTLINE(performance-unnecessary-value-param, misc-use-*)
NB_MODULE(_core, extension) {
  using namespace regroup::python;
  nb::set_leak_warnings(false); // Handles may live until the interpreter ends.
  bind_handles(extension);
  bind_world(extension);
  bind_harness(extension);
  bind_worker(extension);
}
