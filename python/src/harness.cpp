// The fault harness.

#include "python/src/conversions.hpp"

#include <regroup/testing/harness.hpp>

namespace regroup::python {
namespace {

/// Owns a harness whose missed faults the package reports itself, before it is collected.
struct quiet_harness {
  quiet_harness() = default;
  quiet_harness(const quiet_harness&) = delete;
  quiet_harness& operator=(const quiet_harness&) = delete;
  ~quiet_harness() {
    try {
      delete faults;
    } catch (const testing::fault_missed&) { // NOLINT(bugprone-empty-catch)
    }
  }

  testing::harness* faults = new testing::harness;
};

} // namespace

config admit(nb::handle faults, config settings) {
  return nb::cast<quiet_harness&>(faults).faults->admit(std::move(settings));
}

void bind_harness(nb::module_& to) {
  nb::class_<quiet_harness>(to, "Harness")
      .def(nb::init<>())
      .def("inject",
           [](quiet_harness& self, nb::handle fields) {
             testing::fault what;
             read(fields, what);
             return self.faults->inject(what);
           })
      .def("follow", [](quiet_harness& self,
                        const char* plan) { self.faults->follow(testing::parse_plan(plan)); })
      .def("release", [](quiet_harness& self, testing::fault_id id) { self.faults->release(id); })
      .def("release_all", [](quiet_harness& self) { self.faults->release_all(); })
      .def("landings",
           [](const quiet_harness& self) {
             nb::list all;
             for (const auto& each : self.faults->landings())
               all.append(to_python(each));
             return all;
           })
      .def("waiting", [](const quiet_harness& self) {
        nb::list all;
        for (const auto& each : self.faults->waiting())
          all.append(to_python(to_string(each)));
        return all;
      });
  to.def("random_plan", [](nb::handle fields) {
    testing::plan_recipe recipe;
    read(fields, recipe);
    return to_python(to_json(testing::random_plan(recipe)));
  });
}

} // namespace regroup::python
