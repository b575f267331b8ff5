// What compiled programs rely on in the list of requests.

#include "tests/support/catch.hpp"

#include <regroup/protocol.hpp>

namespace regroup::test {
namespace {

TEST_CASE("the list of requests grows only at its end", "[protocol]") {
  // Add each release's new rows here, and change nothing.
  const std::string released =
      "all_gather all_reduce all_to_all all_to_all_v allocate allocate_host any_buffer "
      "await_buffer await_ready axpy borrow broadcast cancel cancel_result capabilities cast "
      "compile_module copy create_barrier create_team destroy_barrier destroy_team device_actor "
      "device_status done download dump_flight event failure fill flight_record gather "
      "get_device gpu_module group health host_buffer host_data join launch lease leased_buffer "
      "load_library load_module metrics rebuild_context reduce reduce_scatter revive "
      "run_sequence scale scatter send_recv shutdown status subscribe task task_done "
      "task_library unsubscribe unwatch upload wait_at_barrier watch world_capabilities "
      "world_health world_metrics world_status ";
#define ROW(type) #type " "
  const std::string rows = REGROUP_PROTOCOL(ROW, ROW, ROW, ROW);
#undef ROW
  CHECK(rows.substr(0, released.size()) == released);
  CHECK(std::ranges::count(rows, ' ') < 150); // the library's own messages have the ids from 3150
  CHECK(request_number<all_gather> == 0);
  CHECK(request_number<wait_at_barrier> == 45);
  CHECK(detail::request_names.at(request_number<send_recv>) == "send_recv");
}

#if defined(CAF_VERSION_MAJOR) && CAF_VERSION_MAJOR >= 1
static_assert(caf::type_id_v<errc> == 3000);
static_assert(caf::type_id_v<all_gather> == 3001);
static_assert(caf::type_id_v<device_actor> == 3023);
static_assert(caf::type_id_v<world_status> == 3068);
#endif

} // namespace
} // namespace regroup::test
