#include "tools/baseline/loop.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <thread>

namespace regroup::baseline {
namespace {

/// Open MPI is loaded when it is wanted, so that nothing is needed to build regroup. Its handles
/// are the addresses of objects that it exports, and its calls abort if they fail.
class open_mpi {
public:
  void* operator[](const char* name) const {
    void* found = library_ == nullptr ? nullptr : ::dlsym(library_, name);
    if (found == nullptr)
      throw std::runtime_error{std::string{"Open MPI's libmpi.so.40 with "} + name + " is missing"};
    return found;
  }

  template <class... Args>
  void call(const char* name, Args... args) const {
    reinterpret_cast<int (*)(Args...)>((*this)[name])(args...);
  }

private:
  void* library_ = ::dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
};

} // namespace

void run_mpi(const arguments& given) {
  const open_mpi mpi;
  void* const world = mpi["ompi_mpi_comm_world"];
  int rank = 0;
  mpi.call("MPI_Init", nullptr, nullptr);
  mpi.call("MPI_Comm_rank", world, &rank);
  const auto input = random_floats(given.at(0));
  std::vector<float> output(input.size());

  const auto once = [&] {
    mpi.call("MPI_Allreduce", input.data(), output.data(), static_cast<int>(input.size()),
             mpi["ompi_mpi_float"], mpi["ompi_mpi_op_sum"], world);
  };
  // A blocking broadcast would spin, and take a core from what is measured in between.
  const auto share = [&](std::uint64_t count) {
    void* request = nullptr;
    mpi.call("MPI_Ibcast", &count, 1, mpi["ompi_mpi_uint64_t"], 0, world, &request);
    for (int done = 0; done == 0; mpi.call("MPI_Test", &request, &done, nullptr))
      std::this_thread::sleep_for(std::chrono::milliseconds{5});
    mpi.call("MPI_Barrier", world);
    return count;
  };
  if (rank == 0)
    serve(once, share);
  else
    follow(once, share);
  mpi.call("MPI_Finalize");
}

} // namespace regroup::baseline
