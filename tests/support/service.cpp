// A service for tests that need one in a process of its own: regroup-test-service BACKEND [MODE].
// It reduces once at the start and once for each SIGINT, until it is killed.

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <fmt/core.h>

#include <dlfcn.h>

#include <csignal>

namespace {

void create_cuda_context() {
  void* driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr)
    return;
  const auto init = reinterpret_cast<int (*)(unsigned)>(::dlsym(driver, "cuInit"));
  const auto retain =
      reinterpret_cast<int (*)(void**, int)>(::dlsym(driver, "cuDevicePrimaryCtxRetain"));
  if (void* context = nullptr; init(0) == 0 && retain(&context, 0) == 0)
    fmt::print(stderr, "has a context\n");
}

} // namespace

int main(int argc, char** argv) try {
  using namespace regroup;
  sigset_t interrupt;
  ::sigemptyset(&interrupt);
  ::sigaddset(&interrupt, SIGINT);
  ::pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
  if (argc > 2)
    create_cuda_context();

  const auto backend =
      argc > 1 && argv[1] == name_of(backend_kind::cuda) ? backend_kind::cuda : backend_kind::host;
  caf::actor_system_config settings;
  caf::actor_system system{settings};
  const client world{spawn_world(
      system,
      {.ranks = 2, .backend = backend, .share_gpus = true, .stop_grace = std::chrono::hours{1}})};
  const buffer_list buffers{world.call(allocate{0, dtype::f32, 8}),
                            world.call(allocate{1, dtype::f32, 8})};
  for (const char* occasion = "";; occasion = " after Ctrl-C") {
    world.call(all_reduce{buffers});
    const auto devices = world.call(status{}).devices;
    fmt::print(stderr, "reduced{}: generations {} {}\n", occasion, devices[0].generation,
               devices[1].generation);
    int number = 0;
    ::sigwait(&interrupt, &number);
  }
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
